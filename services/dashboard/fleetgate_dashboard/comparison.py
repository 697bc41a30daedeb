"""Routes that put several runs, or their arms, on one chart."""

import json
from collections import Counter, defaultdict
from statistics import fmean
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from fleetgate.report.wording import arm_words
from fleetgate.store.interface import StoreDownError
from fleetgate.store.records import Row
from fleetgate_dashboard.history import Run, RunCache
from fleetgate_dashboard.problems import UNREADABLE
from fleetgate_dashboard.routing import Shape, TheCache, table

router = APIRouter(tags=["runs"])
Metric = Literal["c_ind", "sr", "cr", "reward", "clients_sr", "clients_cr", "clients_v", "k_eff", "c_max", "beta_work"]
MAX_RUNS = 100
Keys = Annotated[list[str], Query(min_length=1, max_length=MAX_RUNS, description="A run's key. Repeat it.")]
By = Literal["run", "arm"]


class ComparisonRow(Shape):
    series: str = Field(description="A run's name, or an arm; with a run's name too, if the arm has unlike runs")
    metric: Metric
    round: int
    runs: int = Field(description="How many of the series' runs have a value in this round")
    mean: float
    lowest: float
    highest: float


class ComparedRun(Shape):
    series: str
    key: str
    name: str
    seed: int
    has_faults: bool
    rounds: int = Field(description="Those in which it has the value")
    use: Literal["drawn", "no value", "same seed", "not chosen"] = Field(
        description="By arm, a seed counts once; and a run that was not chosen has a seed that its series lacks"
    )
    series_words: str = Field(description="The series as the page names it: an arm leads with its alias")


def _design(run: Run) -> str:
    """The same for runs that differ in nothing but their seed."""
    header = run.store.header
    models = {"initial_model": header.initial_model_sha256, "rule": header.rule_sha256}
    return json.dumps(run.config.as_dict() | models | {"seed": None, "operation": None}, sort_keys=True)


def _by_arm(runs: list[Run]) -> dict[str, list[Run]]:
    """Only runs that differ in nothing but their seed are pooled, and copies of one run count once."""
    alike: dict[str, dict[int, Run]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: -len(run.summaries())):
        alike[_design(run)].setdefault(run.config.seed, run)
    groups = [sorted(by_seed.values(), key=lambda run: run.name) for by_seed in alike.values()]
    designs = Counter(group[0].config.arm for group in groups)
    named = {}
    for group in groups:
        arm = group[0].config.arm
        named[f"{arm}, like {group[0].name}" if designs[arm] > 1 else arm] = group
    return dict(sorted(named.items()))


def _in_words(series: str, member: Run) -> str:
    """Of a series by arm, whose name begins with the arm's id."""
    arm, alias = member.config.arm, member.config.find_arm().alias
    return arm_words(arm, alias) + series.removeprefix(arm)


def _opened(cache: RunCache, keys: list[str]) -> list[Run]:
    return list({run.key: run for run in map(cache.open, keys)}.values())


def _series(runs: list[Run], by: By) -> dict[str, list[Run]]:
    return _by_arm(runs) if by == "arm" else {run.name: [run] for run in runs}


def _other_seeds(cache: RunCache, chosen: list[Run]) -> list[Run]:
    """The runs that would add a seed to a line. One that cannot be read is named by the list of runs."""
    taken, found = {(_design(run), run.config.seed) for run in chosen}, []
    designs, arms = {design for design, _ in taken}, tuple(f"{run.config.arm}-" for run in chosen)
    for listed in cache.newest_first():
        if listed.run_id.startswith(arms):
            try:
                run = cache.open(listed.key)
                if _design(run) in designs and (_design(run), run.config.seed) not in taken and run.summaries():
                    found.append(run)
            except StoreDownError:
                raise
            except UNREADABLE:
                continue
    return found


@table(router, "/comparison/runs", ComparedRun)
def list_compared_runs(cache: TheCache, run: Keys, metric: Metric = "c_ind", by: By = "run") -> list[Row]:
    """Which runs each series of the comparison holds, and which it leaves out."""
    chosen = _opened(cache, run)
    series = _series(chosen, by)
    pooled = {member.key: name for name, members in series.items() for member in members}
    named = {_design(members[0]): name for name, members in series.items()}
    rows = []
    for each in chosen + (_other_seeds(cache, chosen) if by == "arm" else []):
        rounds = sum(row.get(metric) is not None for row in each.summaries())
        if each.key in pooled:
            name, use = pooled[each.key], "drawn" if rounds else "no value"
        else:
            name, use = named[_design(each)], "same seed" if each in chosen else "not chosen"
        about = {"key": each.key, "name": each.name, "seed": each.config.seed, "has_faults": bool(each.config.faults)}
        words = _in_words(name, each) if by == "arm" else name
        rows.append(about | {"series": name, "series_words": words, "rounds": rounds, "use": use})
    return rows


@table(router, "/comparison", ComparisonRow)
def compare_runs(cache: TheCache, run: Keys, metric: Metric = "c_ind", by: By = "run") -> list[Row]:
    """One column of the round records, for each run or over each arm's runs. Rounds without a value are left out."""
    values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for series, members in _series(_opened(cache, run), by).items():
        for row in (row for member in members for row in member.summaries()):
            if (value := row.get(metric)) is not None:
                values[series][row["round"]].append(value)
    return [
        {"series": series, "metric": metric, "round": round_, "runs": len(seen)}
        | {"mean": fmean(seen), "lowest": min(seen), "highest": max(seen)}
        for series, rounds in values.items()
        for round_, seen in sorted(rounds.items())
    ]
