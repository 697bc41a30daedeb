"""Routes that put several runs, or their arms, on one chart."""

import json
from collections import Counter, defaultdict
from statistics import fmean
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from fleetgate.store.records import Row
from fleetgate_dashboard.history import Run
from fleetgate_dashboard.routing import Shape, TheShelf, table

router = APIRouter(tags=["runs"])
Metric = Literal["c_ind", "sr", "cr", "reward", "clients_sr", "clients_cr", "clients_v", "k_eff", "c_max", "beta_work"]
MAX_RUNS = 100


class ComparisonRow(Shape):
    series: str = Field(description="A run's name, or an arm; with a run's name too, if the arm has unlike runs")
    metric: Metric
    round: int
    runs: int = Field(description="How many of the series' runs have a value in this round")
    mean: float
    lowest: float
    highest: float


def _by_arm(runs: list[Run]) -> dict[str, list[Run]]:
    """Only runs that differ in nothing but their seed are pooled, and copies of one run count once."""
    alike: dict[str, dict[int, Run]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: -len(run.summaries())):
        header = run.store.header
        models = {"initial_model": header.initial_model_sha256, "rule": header.rule_sha256}
        design = run.config.as_dict() | models | {"seed": None, "operation": None}
        alike[json.dumps(design, sort_keys=True)].setdefault(run.config.seed, run)
    groups = [sorted(by_seed.values(), key=lambda run: run.name) for by_seed in alike.values()]
    designs = Counter(group[0].config.arm for group in groups)
    named = {(arm := g[0].config.arm) + f", like {g[0].name}" * (designs[arm] > 1): g for g in groups}
    return dict(sorted(named.items()))


@table(router, "/comparison", ComparisonRow)
def compare_runs(
    shelf: TheShelf,
    run: Annotated[list[str], Query(min_length=1, max_length=MAX_RUNS, description="A run's key. Repeat it.")],
    metric: Metric = "c_ind",
    by: Literal["run", "arm"] = "run",
) -> list[Row]:
    """One column of the round records, for each run or over each arm's runs. Rounds without a value are left out."""
    values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    opened = list({each.key: each for each in map(shelf.open, run)}.values())
    for series, members in (_by_arm(opened) if by == "arm" else {each.name: [each] for each in opened}).items():
        for row in (row for member in members for row in member.summaries()):
            if (value := row.get(metric)) is not None:
                values[series][row["round"]].append(value)
    return [
        {"series": series, "metric": metric, "round": round_, "runs": len(seen)}
        | {"mean": fmean(seen), "lowest": min(seen), "highest": max(seen)}
        for series, rounds in values.items()
        for round_, seen in sorted(rounds.items())
    ]
