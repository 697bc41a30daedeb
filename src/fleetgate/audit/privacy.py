"""What the records of a private run must show, and must not."""

import numpy as np

from fleetgate.audit.findings import Finding
from fleetgate.audit.plan import Plan
from fleetgate.audit.replayed import Replayed

_UNDER_A_BUDGET = {
    *("run_id", "arm", "seed", "engine", "round", "client_id", "p", "weight"),
    *("attempts", "multiplier_reset", "own_scenario", "in_sum"),
}


def check_equal_weights(played: Replayed) -> None:
    """Under a budget, a client's row says that it took part, and nothing of what it learnt."""
    rows = played.record.clients
    share = 1 / len(rows)
    played.columns = dict.fromkeys(("p", "weight"), np.full(len(rows), share))
    for row in rows:
        if extra := sorted(row.keys() - _UNDER_A_BUDGET):
            message = f"its row has {extra[0]!r:.60}, which lies outside the budget of privacy"
            played.findings.append(Finding(played.round, row["client_id"], "privacy", message))
        played.expect("weight", row, {"p": share, "weight": share}, "equal weights give")


def check_sum(plan: Plan, played: Replayed, charged_before: int | None) -> None:
    """`charged_before` is None where the round before is lost."""
    summary, rows, spent = played.record.summary, played.record.clients, False
    if plan.noisy:
        charged, spent = summary["sums_charged"], "BUDGET_SPENT" in summary["flags"]
        least = plan.config["rounds"] if spent else (charged_before or 0) + 1
        if not least <= charged <= plan.config["rounds"]:
            message = f"sums_charged is {charged}, and must lie between {least} and {plan.config['rounds']}"
            played.findings.append(Finding(played.round, None, "privacy", message))
        played.flag("BUDGET_SPENT", spent)
    if plan.masked and not spent:
        dropped = [row["client_id"] for row in rows if not row["in_sum"]]
        played.expect("privacy", summary, {"dropped_out": dropped or None}, "the clients' rows give")
        if 3 * (len(rows) - len(dropped)) <= 2 * len(plan.schedule.called(played.round)):
            played.findings.append(
                Finding(played.round, None, "privacy", "its sum holds two thirds of the clients, or fewer")
            )
        played.flag("DROPOUT", bool(dropped))
        played.flag("SUM_REFUSED", "SUM_REFUSED" in summary["flags"])  # only the sum, which is not kept, could tell
