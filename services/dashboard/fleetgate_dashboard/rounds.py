"""Routes for a run's rounds: what each decided, by which tests, and on which curves."""

from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from fleetgate.aggregate.acceptance import Candidate, Label
from fleetgate.aggregate.acceptance.pass_test import CONDITIONS
from fleetgate.aggregate.bounds import CHANNELS
from fleetgate.aggregate.release import Outcome
from fleetgate.core.terminal import one_line
from fleetgate.federation.interfaces import Cause
from fleetgate.federation.release_text import verdict_words
from fleetgate.federation.server.scoring import grid_bounds
from fleetgate.federation.summary import pass_power
from fleetgate.report.trust import CAUSES
from fleetgate.store.columns import CANDIDATES
from fleetgate.store.contents import episode_results, finished_round
from fleetgate.store.records import Row
from fleetgate_dashboard.routing import RoundRow, Shape, TheRecord, TheRun, table
from fleetgate_dashboard.runs import Power
from fleetgate_dashboard.trust import Suspect, suspects

router = APIRouter(tags=["rounds"])
Rate = Literal["sr", "cr", "v"]


class Curve(Shape):
    rate: Rate
    isotonic: bool = Field(description="Or else it is a straight line")
    r2: float
    difficulties: list[float] = Field(description="It is straight between these, constant beyond, and within [0, 1]")
    values: list[float]


class Absence(Shape):
    client: int
    cause: Cause
    words: str = Field(description="The cause, with what was wrong if that is known")


class RoundDetail(Shape):
    round: int
    label: Label | None = Field(description="Null in an arm without ServerOps")
    flags: list[str]
    absent: list[int]
    unscheduled: list[int] = Field(description="Those of the absent whom the arm did not call on")
    left_out: list[Absence]
    dropped_out: list[int] = Field(description="They got a weight, but their masked updates never came")
    suspects: list[Suspect] = Field(description="All who had been named by this round")
    chosen: Literal["agg", "avg", "prev"] | None = Field(description="The model that the label takes")
    published: Literal["agg", "avg", "prev", "ft"] | None = Field(description="Null where each client keeps its own")
    model_sha256: str
    release_outcome: Outcome | None = Field(None, description="Of the release test, if the round had one")
    release_words: str | None = Field(description="What that test found of the round's model")
    k_eff: float
    c_max: float
    beta_work: float | None
    confidence: float = Field(description="Of each one-sided bound in PASS")
    pass_power: Power | None = Field(description="From the standard errors of this round and the nine before it")
    fit_round: int = Field(description="The round that fitted the curves")
    curves: list[Curve]


class TestRow(Shape):
    candidate: Literal["agg", "avg", "ft"]
    condition: Literal["reward", "cost", "hard_cost"]
    episodes: int
    mean: float = Field(description="Of the paired differences, the candidate's less the previous model's")
    se: float
    bound: float = Field(description="The lower one for the reward, and the upper one for the costs")
    margin: float
    shortfall: float = Field(description="How far the bound lies beyond the margin; 0 if it passed")
    passed: bool


class CandidateRow(Shape):
    candidate: Literal["prev", "agg", "avg", "ft"]
    passed: bool | None
    published: bool
    sr: float | None
    cr: float | None
    c_ind: float | None
    reward: float | None
    sha256: str


class FitRow(Shape):
    fit_round: int
    scenario: str
    d: float
    sr_lower: float
    cr_upper: float
    v_upper: float | None = None


@table(router, "/runs/{run}/rounds", RoundRow)
def list_rounds(run: TheRun) -> list[Row]:
    """Each finished round's record, with the columns of `fleetgate export --rounds`."""
    return run.summaries()


def _chosen(summary: Row) -> str | None:
    own = next((name for name in (Candidate.AGGREGATE, Candidate.AVERAGE) if f"{name}_sha256" in summary), None)
    return {"FALLBACK": Candidate.AVERAGE, "REVERT": Candidate.PREVIOUS}.get(summary["label"], own)


def _published(summary: Row) -> str | None:
    return "ft" if "FT_APPLIED" in summary["flags"] else _chosen(summary)


def _fit_round(rounds: list[Row]) -> int:
    return max(int(row["round"]) for row in rounds if row["refit"])


def _left_out(summary: Row) -> list[Absence]:
    columns = (summary.get(name, ()) for name in ("left_out", "left_out_causes", "left_out_details"))
    return [
        Absence(client=client, cause=cause, words=CAUSES[cause] + (f" ({one_line(detail)})" if detail else ""))
        for client, cause, detail in zip(*columns, strict=True)
    ]


@router.get("/runs/{run}/rounds/{round}")
def get_round(run: TheRun, record: TheRecord) -> RoundDetail:
    """What a round decided, and the curves in force."""
    summary, so_far, curves = record.summary, run.summaries()[: record.round + 1], record.state["fit"]["curves"]
    # These two are recorded only where there are any.
    decided: Row = {"unscheduled": [], "dropped_out": []} | summary
    decided |= {"chosen": _chosen(summary), "published": _published(summary), "left_out": _left_out(summary)}
    decided["suspects"] = suspects(record.state.get("suspicion", {}).get("accusations", []))
    power = pass_power(so_far, run.config)
    return RoundDetail(
        **decided,
        release_words=verdict_words(record.release, run.config.generic_cost) if record.release else None,
        confidence=run.config.acceptance.confidence,
        pass_power=Power(**power) if power else None,
        fit_round=_fit_round(so_far),
        curves=[Curve(**curves[c.letter] | {"rate": c.rate}) for c in CHANNELS if c.letter in curves],
    )


@table(router, "/runs/{run}/rounds/{round}/tests", TestRow)
def list_tests(record: TheRecord) -> list[Row]:
    """PASS: three conditions for each candidate. Empty in an arm without ServerOps."""
    summary = record.summary
    return [
        {"candidate": name, "condition": test, "passed": test not in summary[f"{name}_failed"]}
        | {what: summary[f"{name}_{test}_{what}"] for what in ("mean", "se", "bound")}
        | {what: summary[f"{test}_{what}"] for what in ("margin", "episodes")}
        | {"shortfall": max(0.0, worse * (summary[f"{name}_{test}_bound"] - summary[f"{test}_margin"]))}
        for name in CANDIDATES
        if f"{name}_passed" in summary
        for test, worse in CONDITIONS.items()
    ]


@table(router, "/runs/{run}/rounds/{round}/candidates", CandidateRow)
def list_candidates(record: TheRecord) -> list[Row]:
    """Each of the round's models, and its outcomes on the acceptance episodes."""
    summary = record.summary
    return [
        {"candidate": name, "published": name == _published(summary) and summary.get("release_outcome") != "ROLLBACK"}
        | {what: summary.get(f"{name}_{what}") for what in ("passed", "sr", "cr", "c_ind", "reward", "sha256")}
        for name in Candidate
        if f"{name}_sha256" in summary
    ]


@table(router, "/runs/{run}/rounds/{round}/fit", FitRow)
def list_fit_points(run: TheRun, record: TheRecord) -> list[Row]:
    """The Wilson bounds on the fit scenarios, to which the curves in force were fitted."""
    fit_round, task = _fit_round(run.summaries()[: record.round + 1]), run.config.build_task()
    (results,) = episode_results(run.store, finished_round(run.store, fit_round), "fit")
    bounds = grid_bounds(results, run.config, task)
    return [
        {"fit_round": fit_round, "scenario": scenario.name, "d": scenario.difficulty}
        | {channel.bound: float(values[place]) for channel, values in bounds.items()}
        for place, scenario in enumerate(task.suites()["fit"].scenarios)
    ]
