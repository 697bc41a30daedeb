"""Setting the clients' recorded rows against the replayed ones, so that each fault is named once, by its first sign."""

import math

import numpy as np
from numpy.typing import NDArray

from fleetgate.audit.findings import SUM_TOLERANCE, TOLERANCE, WEIGHT_TOLERANCE, Finding, differ, disagreement, numbers
from fleetgate.audit.plan import Columns, Plan
from fleetgate.core.arrays import Vector
from fleetgate.store.records import Row

# A column that is wrong for more clients than this has one cause, and is named for the one where it is most wrong.
_FEW = 3
_SPLIT = ("log_p", "log_gate", "beta_score", "log_z")


class RowCheck:
    def __init__(self, plan: Plan, round_: int, rows: list[Row], findings: list[Finding]) -> None:
        """`findings` are those already made in these rows."""
        self._plan, self._round, self._rows, self.findings = plan, round_, rows, list(findings)
        named = {finding.client for finding in findings}
        self._named = np.array([row["client_id"] in named for row in rows])
        self.weights = numbers(rows, "weight")
        self._softmax = "uncapped_weight" if plan.caps_weights else "weight"  # the column that the split gives

    def compare(self, columns: Columns) -> None:
        """In the order given, which is from cause to effect."""
        for name, replayed in columns.items():
            recorded = numbers(self._rows, name)
            wrong = differ(recorded, replayed, WEIGHT_TOLERANCE if name in ("weight", self._softmax) else TOLERANCE)
            places = np.flatnonzero(wrong & ~self._named)
            self._named |= wrong
            others = ""
            if len(places) > _FEW:
                others = f"; it is also wrong for {len(places) - 1} other clients"
                places = places[[np.nan_to_num(np.abs(recorded - replayed)[places], nan=math.inf).argmax()]]
            for row, value in ((self._rows[place], float(replayed[place])) for place in places):
                check, source = self._origin(name, row)
                message = disagreement(name, row.get(name), value, source) + others
                self.findings.append(Finding(self._round, row["client_id"], check, message))

    def agree_on(self, columns: Columns, *names: str) -> bool:
        return not any(differ(numbers(self._rows, name), columns[name]).any() for name in names)

    def compare_shared(self, shared: Columns) -> None:
        """log Z is wrong for everyone when one client's terms are, and then the exact split says whose."""
        unsplit, log_z = self._unsplit(), differ(numbers(self._rows, "log_z"), shared["log_z"])
        if log_z.all() and unsplit.any() and not unsplit.all():
            shared = {name: values for name, values in shared.items() if name not in ("log_z", "weight", self._softmax)}
        self.compare(shared)

    def check_split(self) -> None:
        """log w = log p + log g + beta score - log Z, in the recorded terms alone."""
        split = self._split()
        for place in np.flatnonzero(self._unsplit() & ~self._named)[:_FEW]:
            row, source = self._rows[place], "exp(log_p + log_gate + beta_score - log_z) in its row is"
            message = (
                f"{self._softmax} is recorded as {row.get(self._softmax)!r:.80}, but {source} {float(split[place])!r}"
            )
            self.findings.append(Finding(self._round, row["client_id"], "split", message))

    def check_sum(self) -> None:
        if not self.findings and not abs((total := math.fsum(self.weights)) - 1) <= SUM_TOLERANCE:
            self.findings.append(Finding(self._round, None, "sum", f"the weights sum to {total!r}"))

    def _split(self) -> Vector:
        log_p, log_gate, beta_score, log_z = (numbers(self._rows, name) for name in _SPLIT)
        return np.asarray(np.exp(log_p + log_gate + beta_score - log_z))

    def _unsplit(self) -> NDArray[np.bool_]:
        return differ(numbers(self._rows, self._softmax), self._split(), SUM_TOLERANCE)

    def _origin(self, name: str, row: Row) -> tuple[str, str]:
        """The check that a column belongs to, and what its replayed value came from."""
        for channel in self._plan.channels:
            if name == channel.bound:
                events = self._plan.events(channel)
                return "count", f"{events} = {row[events]} of {row['n_episodes']} gives"
        if name in ("weight", self._softmax):
            return "weight", "the rule gives" if self._plan.arm.rule == "own" else "the replay gives"
        kinds = {"expected": "curve", "e": "residual", "margin": "residual", "ema": "average", "log": "split"}
        kinds |= {"c": "cap", "beta": "beta", "p": "share", "lambda": "score", "mu": "score"}
        return kinds.get(name.partition("_")[0], name), "the replay gives"
