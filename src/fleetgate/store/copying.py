"""Copying a run between any two stores, which is also backup and restore."""

import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from fleetgate.core.errors import InputError, StorageError
from fleetgate.store.code import RULE_SOURCE
from fleetgate.store.contents import published_blobs, round_record
from fleetgate.store.interface import RunStore, StoreDownError
from fleetgate.store.ledger import ledger, sums_charged
from fleetgate.store.migration import check_as_audited
from fleetgate.store.records import (
    AUDIT_RECORD,
    BARRING,
    BY_HAND,
    DOCUMENT_NAME,
    LEDGER,
    ChecksumError,
    RoundRecord,
    Row,
    RunHeader,
    Status,
    decode,
    inherited_name,
)
from fleetgate.store.verdicts import (
    faults_before,
    fingerprint,
    fingerprints,
    plan_fingerprint,
    read_report,
    write_report,
)

Create = Callable[[RunHeader, Mapping[str, bytes], bytes], RunStore]


class Copied(NamedTuple):
    target: RunStore
    rounds_added: int
    blobs_written: int


def copy_run(source: RunStore, target: RunStore | None, create: Create, *, rewind: bool = False) -> Copied:
    """Bring `target`, or a new run, up to the source's finished rounds, and mend what is damaged in it.

    The source may be running. All that is copied is checked first, and the target loses no round
    unless it is to `rewind` to the source's last.
    """
    header = source.header
    # In this order, so that a copy marked as completed has every round.
    status, done = source.status(), source.rounds_done()
    documents = {name: source.get_document(name) for name in _documents(source)}
    _check_source(source, documents)
    verdict = read_report(source)
    if target is None:
        target = create(header, documents, source.get_blob(header.initial_model_sha256))
    elif target.header.config_sha256 != header.config_sha256:
        raise InputError(f"{target.name} holds another run, {target.header.run_id}")

    with target.lease() as lease:
        ours, (theirs, damage) = source.summaries(), _undamaged_summaries(target)
        for row, other in zip(ours, theirs, strict=False):
            if (row["model_sha256"], row["flags"]) != (other["model_sha256"], other["flags"]):
                raise InputError(
                    f"{target.name} has played round {row['round']} to another result; it is left as it is"
                )
        if damage:
            if not rewind:
                raise StorageError(
                    f"{damage}. With --rewind, {target.name} drops its rounds from there on, and takes the source's"
                )
            for round_ in range(len(theirs), done):
                round_record(source, round_)  # nothing is dropped unless what replaces it can be read
            lease.set_status(Status("interrupted"))
            lease.keep_rounds(len(theirs))
        if LEDGER in target.documents():  # what was spent since a backup stays spent
            with suppress(ChecksumError):
                documents[LEDGER] = ledger(max(sums_charged(source), sums_charged(target)))
        for name, data in documents.items():
            target.put_document(name, data)
        # The source's verdict is on the source's header and records, and a copy mends neither in place.
        plan, copied = plan_fingerprint(target), []
        if plan != plan_fingerprint(source):
            verdict = None
        written = int(_copy_blob(source, target, header.initial_model_sha256))
        for round_ in range(done):
            record = round_record(source, round_)
            copied.append(fingerprint(record))
            written += sum(_copy_blob(source, target, sha256) for sha256 in _blobs(source, record, round_ == done - 1))
            if round_ >= len(theirs):
                lease.commit_round(record)
            else:
                target.repair_round(record)
                if verdict and round_record(target, round_) != record:
                    verdict = None
        if rewind and len(theirs) > done:
            lease.set_status(Status("interrupted"))  # first, so that no completed run lacks rounds
            lease.keep_rounds(done)
        failed = _audit_failed(target)
        if rewind:
            kept = {*documents, AUDIT_RECORD} if failed else set(documents)
            for name in set(target.documents()) - kept:
                # A release that a person withdrew since the backup must stay withdrawn, and a client barred.
                if not re.fullmatch(f"{BY_HAND}|{BARRING}", name):
                    target.delete_document(name)
        if verdict and target.rounds_done() == done and (not failed or _passes_these_records(verdict, plan, copied)):
            write_report(target, verdict)
        _check_unrepaired(target, done)
        if target.rounds_done() == done and not target.status().final:
            lease.set_status(Status("interrupted") if status.state == "running" else status)
    return Copied(target, max(done - len(theirs), 0), written)


def _check_source(source: RunStore, documents: Mapping[str, bytes]) -> None:
    """A backup must not replace the only good copy of a file by a damaged one."""
    for name, data in documents.items():
        if name.endswith(".json"):
            decode(data, f"{name} of {source.name}")
        elif name.endswith(".safetensors") and name != inherited_name(hashlib.sha256(data).hexdigest()):
            raise StorageError(f"{name} of {source.name} is damaged: its content no longer matches its hash")
    if RULE_SOURCE in documents and hashlib.sha256(documents[RULE_SOURCE]).hexdigest() != source.header.rule_sha256:
        raise StorageError(f"{RULE_SOURCE} of {source.name} is damaged: it no longer matches the run's hash of it")
    check_as_audited(source)


def _undamaged_summaries(store: RunStore) -> tuple[list[Row], ChecksumError | None]:
    """Of the rounds before the first that fails its checksum, and that failure."""
    with suppress(ChecksumError):
        return store.summaries(), None
    summaries = []
    for round_ in range(store.rounds_done()):
        try:
            summaries.append(round_record(store, round_).summary)
        except ChecksumError as error:
            return summaries, error
    return summaries, None


def _documents(store: RunStore) -> list[str]:
    """Those without which a run is not whole."""
    return [name for name in store.documents() if DOCUMENT_NAME.fullmatch(name) and name != AUDIT_RECORD]


def _audit_failed(store: RunStore) -> bool:
    """Whether an audit has failed the run, for more than rounds that it has since dropped."""
    report = read_report(store)
    return report is not None and faults_before(report, store.rounds_done())


def _passes_these_records(verdict: Row, plan: str, rounds: list[str]) -> bool:
    """Only a pass of exactly these records takes the place of a failure."""
    return bool(verdict["ok"]) and (verdict.get("plan_sha256"), fingerprints(verdict)) == (plan, rounds)


def _check_unrepaired(target: RunStore, repaired: int) -> None:
    """What the source lacks cannot be repaired from it, and a restore must not pass for whole."""
    done = target.rounds_done()
    try:
        for name in _documents(target):
            target.get_document(name)
        for round_ in range(repaired, done):
            for sha256 in _blobs(target, round_record(target, round_), round_ == done - 1):
                target.get_blob(sha256)
    except StoreDownError:
        raise
    except StorageError as error:
        raise StorageError(
            f"{error}. The source ends before that, so it cannot mend it. With --rewind, {target.name} goes back to "
            f"the source's {repaired} of its {done} rounds, and `resume` plays the others again"
        ) from None


def _blobs(source: RunStore, record: RoundRecord, latest: bool) -> set[str]:
    """All that the round names, less the models that were pruned. A release never is."""
    kept = latest or record.summary.get("release_outcome") == "RELEASE"
    needed = {record.episodes_sha256, *(published_blobs(record) if kept else ())}
    return needed | {sha256 for sha256 in record.models.values() if source.blob_size(sha256) is not None}


def _copy_blob(source: RunStore, target: RunStore, sha256: str) -> bool:
    try:
        target.get_blob(sha256)
    except StorageError:
        target.put_blob(source.get_blob(sha256))
        return True
    return False
