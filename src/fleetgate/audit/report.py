"""The audit's own record, which a run keeps as a document."""

import hashlib
import json
from contextlib import suppress

from fleetgate.audit.plan import reading
from fleetgate.errors import StorageError
from fleetgate.store.interface import RunStore, StoreDownError
from fleetgate.store.records import AUDIT_RECORD, FORMAT_VERSION, RoundRecord, Row, decode, encode


def _sha256(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def fingerprint(record: RoundRecord) -> str:
    """A hash of what a round decided, and from what: the same for any two plays of it."""
    rows = [
        {name: value for name, value in row.items() if name not in ("seconds", "attempts")}
        for row in (record.summary, *record.clients)
    ]
    return _sha256([rows, record.models, record.episodes_sha256, record.state])


def store_report(store: RunStore, report: Row) -> None:
    data, old = encode(report | {"sha256": _sha256(report)}), None
    with suppress(StorageError):
        old = store.get_document(AUDIT_RECORD)
    if data != old:
        store.put_document(AUDIT_RECORD, data)
        # A remote store keeps a document as a blob, which nothing names any more.
        if old:
            with suppress(StorageError):
                store.delete_blob(hashlib.sha256(old).hexdigest())


def _last_round(store: RunStore, done: int) -> str | None:
    try:
        with reading("the last round"):
            return fingerprint(store.rounds(done - 1, done)[0])
    except StoreDownError:
        raise
    except StorageError:
        return None


def stored_report(store: RunStore) -> Row | None:
    """As `audit --json` gave it; None if there is none that can be read.

    `current` says whether it ends at the run's last round. Unless it does, a pass is none: `ok` is then None.
    """
    try:
        report = decode(store.get_document(AUDIT_RECORD), AUDIT_RECORD)
    except StoreDownError:
        raise
    except StorageError:
        return None
    report["format_version"] = FORMAT_VERSION
    # A folder keeps no hash of a document, and one that was damaged or edited by hand is no verdict.
    if report.pop("sha256", None) != _sha256(report):
        return None
    done = store.rounds_done()
    current = report["rounds_audited"] == done and report.get("last_round_sha256") == _last_round(store, done)
    outdated = {"ok": None, "verdict": "outdated"} if report["ok"] and not current else {}
    return report | outdated | {"current": current}


def stored_verdict(store: RunStore) -> Row | None:
    """The stored report in brief."""
    if (report := stored_report(store)) is None:
        return None
    brief = {name: report[name] for name in ("ok", "verdict", "current", "independent", "rounds_audited", "e_inf")}
    return brief | {"first_finding": next(iter(report["findings"]), None)}
