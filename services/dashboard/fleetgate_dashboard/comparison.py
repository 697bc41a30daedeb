"""Routes that put several runs, or their arms, on one chart."""

from collections import defaultdict
from statistics import fmean
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from fleetgate.store.records import Row
from fleetgate_dashboard.routing import Shape, TheShelf, table

router = APIRouter(tags=["runs"])
Metric = Literal["c_ind", "sr", "cr", "reward", "clients_sr", "clients_cr", "clients_v", "k_eff", "c_max", "beta_work"]
MAX_RUNS = 100


class ComparisonRow(Shape):
    series: str = Field(description="A run's name, or an arm")
    metric: Metric
    round: int
    runs: int = Field(description="How many of the series' runs have a value in this round")
    mean: float
    lowest: float
    highest: float


@table(router, "/comparison", ComparisonRow)
def compare_runs(
    shelf: TheShelf,
    run: Annotated[list[str], Query(min_length=1, max_length=MAX_RUNS, description="A run's key. Repeat it.")],
    metric: Metric = "c_ind",
    by: Literal["run", "arm"] = "run",
) -> list[Row]:
    """One column of the round records, for each run or over each arm's runs. Rounds without a value are left out."""
    values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for opened in {each.key: each for each in map(shelf.open, run)}.values():
        for row in opened.summaries():
            if (value := row.get(metric)) is not None:
                values[opened.name if by == "run" else opened.config.arm][row["round"]].append(value)
    return [
        {"series": series, "metric": metric, "round": round_, "runs": len(seen)}
        | {"mean": fmean(seen), "lowest": min(seen), "highest": max(seen)}
        for series, rounds in values.items()
        for round_, seen in sorted(rounds.items())
    ]
