"""The audit's record as a run keeps it, and the fingerprints that tie it to the records that it judged."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict

from fleetgate.core.errors import StorageError
from fleetgate.store.interface import RunStore, StoreDownError
from fleetgate.store.records import AUDIT_RECORD, FORMAT_VERSION, RoundRecord, Row, decode, encode

MANIFEST = "scenario_manifest.json"


def _sha256(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def fingerprint(record: RoundRecord) -> str:
    """A hash of what a round decided, and from what: the same for any two plays of it. The record may be damaged."""
    rows = [
        {name: value for name, value in row.items() if name not in ("seconds", "attempts")}
        if isinstance(row, dict)
        else row
        for row in (record.summary, *(record.clients if isinstance(record.clients, list) else [record.clients]))
    ]
    tested = [] if record.release is None else [record.release]
    return _sha256([record.round, rows, record.models, record.episodes_sha256, record.state, *tested])


def plan_fingerprint(store: RunStore) -> str:
    """A hash of the header and the scenario manifest, less what may differ between two plays of one run."""
    header = asdict(store.header) | {"created": None, "rule_folders": None}
    if isinstance(header["config"], dict):
        header["config"]["operation"] = None
    return _sha256([header, hashlib.sha256(optional_document(store, MANIFEST) or b"").hexdigest()])


def optional_document(store: RunStore, name: str) -> bytes | None:
    try:
        return store.get_document(name)
    except StoreDownError:
        raise
    except StorageError:
        return None


def read_report(store: RunStore) -> Row | None:
    """None if there is none that can be read: it may be lost, or being replaced just now."""
    data = optional_document(store, AUDIT_RECORD)
    try:
        report = {"format_version": FORMAT_VERSION} | decode(data or b"", AUDIT_RECORD)
    except StorageError:
        return None
    # A folder keeps no hash of a document, and one that was damaged or edited by hand is no verdict.
    return report if report.pop("sha256", None) == _sha256(report) else None


def write_report(store: RunStore, report: Row) -> None:
    data, old = encode(report | {"sha256": _sha256(report)}), optional_document(store, AUDIT_RECORD)
    if data != old:
        store.put_document(AUDIT_RECORD, data)
        # A remote store keeps a document as a blob, which nothing names any more.
        if old:
            with suppress(StorageError):
                store.delete_blob(hashlib.sha256(old).hexdigest())


def fingerprints(report: Row) -> list[str | None]:
    """Of each round as the audit read it; None for one that it could not."""
    return [row.get("sha256") for row in report["rounds"]]


def faults_before(report: Row, stop: int) -> bool:
    """Whether it found fault with the run as a whole, or with a round before `stop`."""
    listed = (finding["round"] for finding in report["findings"] if finding["check"] != "rule")
    return any(round_ is None or round_ < stop for round_ in listed) or any(
        row["ok"] is False for row in report["rounds"][:stop]
    )
