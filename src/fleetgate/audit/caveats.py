"""What a stored audit has to say against relying on one round's records."""

from fleetgate.audit.report import stored_report
from fleetgate.store.interface import RunStore
from fleetgate.store.records import RoundRecord, Row
from fleetgate.store.verdicts import fingerprint

_BEWARE = "so do not rely on these numbers"


def caveats(store: RunStore, round_: int, record: RoundRecord) -> list[str]:
    if (report := stored_report(store)) is None:
        return []
    sentences = []
    row: Row = next(iter(report["rounds"][round_:]), {})
    run_wide = [finding for finding in report["findings"] if finding["round"] is None]
    if row.get("ok") is False:
        sentences.append(f"The audit found fault with this round's records, {_BEWARE}.")
    elif fault := next((finding for finding in run_wide if finding["check"] != "rule"), None):
        sentences.append(f"The audit found fault with the run's {fault['check']}, {_BEWARE}.")
    elif run_wide:
        sentences.append("The audit could not load your rule, so it has not checked this weight.")
    elif row and row["ok"] is None and report["verdict"] == "failed":
        sentences.append(f"The audit found fault with other rounds, and did not replay this one in full, {_BEWARE}.")
    if "sha256" in row and row["sha256"] != fingerprint(record):
        sentences.append(
            f"This round's records have changed since the audit of {report['audited']}: run `fleetgate audit` again."
        )
    return sentences
