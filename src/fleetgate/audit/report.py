"""The audit's own record, which a run keeps as a document."""

import hashlib
import json
from contextlib import suppress

from fleetgate.audit.plan import reading
from fleetgate.errors import StorageError
from fleetgate.store.interface import RunStore, StoreDownError
from fleetgate.store.records import AUDIT_RECORD, RoundRecord, Row, decode, encode

_NEEDED = {"ok", "verdict", "independent", "rounds_audited", "e_inf", "e_1", "sum_error", "findings"}


def fingerprint(record: RoundRecord) -> str:
    """A hash of what a round decided, and from what: the same for any two plays of it."""
    rows = [
        {name: value for name, value in row.items() if name not in ("seconds", "attempts")}
        for row in (record.summary, *record.clients)
    ]
    content = [rows, record.models, record.episodes_sha256, record.state]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def store_report(store: RunStore, report: Row) -> None:
    data, old = encode({name: value for name, value in report.items() if name != "current"}), None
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
    if not report.keys() >= _NEEDED:
        return None
    done = store.rounds_done()
    current = report["rounds_audited"] == done and report.get("last_round_sha256") == _last_round(store, done)
    outdated = {"ok": None, "verdict": "outdated"} if report["ok"] and not current else {}
    return report | outdated | {"current": current}
