"""An evaluation's results, as DataFrames."""

from typing import Any

import pandas as pd

from fleetgate.lab.text import evaluation_blocks
from fleetgate.report.terminal import to_text
from fleetgate.report.wording import RATES
from fleetgate.workflow.evaluating import Prepared, Request, origin


class Evaluation:
    """What `Run.evaluate` returns. It prints as `fleetgate evaluate` does."""

    def __init__(self, request: Request, against: str | None) -> None:
        prepared, which = Prepared(request, against), origin(request)
        results = prepared.play()
        self._card = prepared.card(results) | which
        self._rows = prepared.plan.rows(prepared.sides, results)

    @property
    def rates(self) -> pd.DataFrame:
        """A row for each rate, with its 95% interval. With `against`, also that model's rate and the change."""
        card, rows = self._card, {}
        for rate in filter(card.__contains__, RATES):
            low, high = card["intervals_95"][rate]
            rows[rate] = {"value": card[rate], "low": low, "high": high}
            if change := card.get("change"):
                low, high = change["intervals_95"][rate]
                rows[rate] |= {"against": card["against"][rate], "change": change[rate]}
                rows[rate] |= {"change_low": low, "change_high": high}
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def scenarios(self) -> pd.DataFrame:
        """A row for each scenario, with its difficulty and rates."""
        return pd.json_normalize(self._card["scenarios"])

    @property
    def episodes(self) -> pd.DataFrame:
        """A row for each episode and model."""
        return pd.DataFrame(self._rows)

    def summary(self) -> dict[str, Any]:
        """What `fleetgate evaluate --json` prints."""
        return dict(self._card)

    def __repr__(self) -> str:
        return to_text(evaluation_blocks(self._card))
