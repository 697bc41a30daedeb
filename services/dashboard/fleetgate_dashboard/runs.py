"""Routes for the list of runs, and for how one run stands."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from fleetgate import __version__
from fleetgate.aggregate.fallback import ByShares, HalfStep
from fleetgate.aggregate.merge import MergeName
from fleetgate.aggregate.optimiser.full_step import FullStep
from fleetgate.aggregate.weighting.sgda import Sgda
from fleetgate.core.errors import StorageError
from fleetgate.core.plugin import Plugin
from fleetgate.federation.arms import Participation
from fleetgate.federation.config import RunConfig, departures
from fleetgate.federation.server.status import run_status
from fleetgate.federation.summary import pass_power, training_health
from fleetgate.report.trust import faults_words
from fleetgate.store.interface import StoreDownError
from fleetgate.store.records import BARRING, Row, State
from fleetgate.store.releases import decisions_by_hand
from fleetgate_dashboard.history import ListedRun, Run, RunCache, listed_row
from fleetgate_dashboard.peers import listed_peer_run
from fleetgate_dashboard.problems import UNREADABLE, describe
from fleetgate_dashboard.routing import LazyRows, Shape, TheCache, TheRun, table

router = APIRouter(tags=["runs"])
Verdict = Literal["passed", "failed", "incomplete", "outdated"]
WithAudit = Annotated[bool, Query(description="Whether to give the audit's verdict, which reads every round once")]
# The parts of an id that hold an arm's name by chance: its hash, and its iterations, which are written as E6 too.
_INCIDENTAL = re.compile(r"(?=[0-9]*[a-f])[0-9a-f]{10,}|(?<=[0-9])-e[0-9]+(?=-s[0-9])")
_SHORT_WORD = 3


class About(Shape):
    version: str
    place: str = Field(description="The folder, or the servers")
    has_token: bool = Field(default=True, description="Always true")


class RunRow(Shape):
    key: str = Field(description="Names the run in URLs")
    name: str = Field(description="Its folder, or its id in Redis and S3")
    status: State | Literal["unreadable"]
    reason: str | None = None
    run_id: str | None = None
    created: str | None = None
    arm: str | None = None
    seed: int | None = None
    clients: int | None = None
    task: str | None = None
    engine: str | None = None
    rounds: int | None = None
    rounds_done: int | None = None
    phase: str | None = Field(None, description="Of the round in play")
    seconds_left: float | None = None
    stalled_seconds: float | None = Field(None, description="How long a running run's process has been silent")
    accepts: int | None = None
    fallbacks: int | None = None
    reverts: int | None = None
    health: Literal["healthy", "unhealthy", "too early", "untested"] | None = None
    health_breached: list[str] = Field(default_factory=list)
    sr: float | None = Field(None, description="Of the latest working model, on the acceptance episodes")
    cr: float | None = None
    c_ind: float | None = None
    model_sha256: str | None = None
    tests_releases: bool | None = Field(None, description="If not, its latest model is its release")
    releases: int | None = Field(None, description="Models that passed the release test")
    decisions_by_hand: int | None = Field(None, description="Promotions and rollbacks")
    kind: str = Field("federation", description="A run of the kind `peer` is under /peer-runs")
    audit_verdict: Verdict | Literal["none"] | None = Field(None, description="Null unless it was asked for and read")
    audit_round: int | None = Field(None, description="Of the audit's first finding")
    audit_client: int | None = None
    faults: str | None = Field(None, description="In words, if clients were made to misbehave on purpose")
    suspects: list[int] = Field(default_factory=list)
    arm_alias: str | None = None


class HealthMark(Shape):
    mark: str
    share: float | None
    limit: float
    limit_is: Literal["floor", "ceiling"]
    breached: bool


class ConditionPower(Shape):
    chance: float | None = Field(description="That a candidate as good as the previous model meets the condition")
    n_eval_needed: int | None = Field(description="For a chance of 0.95")


class Power(Shape):
    n_eval: int
    weak: bool
    conditions: dict[str, ConditionPower]


class Finding(Shape):
    round: int | None
    client: int | None
    check: str
    message: str


class Audit(Shape):
    verdict: Verdict = Field(
        description="Incomplete if a user's rule was not replayed; outdated if the run has moved on or changed since"
    )
    audited: str | None = Field(None, description="When")
    changed: str | None = Field(description="The first thing that is no longer as the audit read it")
    note: str | None = Field(None, description="Why it is incomplete")
    independent: bool
    rounds_audited: int
    e_inf: float | None
    e_1: float | None
    sum_error: float | None
    findings: list[Finding]


class RunDetail(RunRow):
    generic_cost: bool = Field(description="Whether CR is the share of episodes with any cost")
    arm_alias: str
    learner: str
    rule: Literal["sgda", "fedavg", "own"]
    gated: bool
    score_of: Literal["residuals", "bounds"]
    success_only: bool = Field(description="Whether the score leaves out CR and V")
    difficulty_term: int = Field(description="The score gains this times D")
    uses_difficulty: bool | None = Field(description="Whether D enters the weights; null for a rule of your own")
    merge: MergeName = Field(
        description="With none, each client keeps its own model, and a model's hash is of their list. "
        "With own, a merge or an optimiser of the user's makes the candidate. "
        "With heads and similar, each client has a personal model beside the global one"
    )
    personal: bool = Field(description="Whether the arm has personal models")
    vehicles: list[str] = Field(description="The classes that its clients drive; none for a pooled learner")
    candidate_names: dict[str, str] = Field(description="What `agg` and `avg` are in this run")
    noisy: bool = Field(description="Whether it has a budget of privacy, under which clients send no scalars")
    barrings: int = Field(description="Decisions to bar clients, or to let them in again")
    participation: Participation
    server_ops: bool
    accept_engine: str
    config_sha256: str
    departures: dict[str, Any] = Field(description="The config keys that differ from the protocol")
    steps_per_second: float | None
    waiting_for: list[str]
    health_from_round: int
    health_marks: list[HealthMark]
    creditable: dict[str, bool] = Field(description="Whether the share of ACCEPT reaches each threshold")
    entropy_floor: float = Field(description="As a share of log K")
    pass_power: Power | None
    audit: Audit | None = Field(description="The stored record of `fleetgate audit`")


def _row(run: Run) -> Row:
    # The status first, so that a completed run is never shown short of rounds.
    config, header, status = run.config, run.store.header, run.store.status()
    rounds, live = run.summaries(), run.live(status)
    labels, last = Counter(row["label"] for row in rounds), rounds[-1] if rounds else {}
    tested, health = config.find_arm().server_ops, training_health(rounds, config)
    without = "too early" if config.find_arm().tests_decide else "untested"
    verdict = ("unhealthy" if health.breached else "healthy") if health else without
    return (
        listed_row(run.key, run.name, run.store, status)
        | {"arm": config.arm, "arm_alias": config.find_arm().alias, "seed": config.seed}
        | {"clients": config.client_count, "task": config.task, "engine": _engine(run, config.engine)}
        | {"rounds": config.rounds, "rounds_done": len(rounds)}
        | {name: live.get(name) for name in ("phase", "seconds_left", "stalled_seconds", "steps_per_second")}
        | {f"{label.lower()}s": labels[label] if tested else None for label in ("ACCEPT", "FALLBACK", "REVERT")}
        | {"health": verdict, "health_breached": health.breached if health else []}
        | {name: last.get(name) for name in ("sr", "cr", "c_ind")}
        | {"tests_releases": config.release.enabled, "decisions_by_hand": len(decisions_by_hand(run.store))}
        | {"releases": sum(row.get("release_outcome") == "RELEASE" for row in rounds)}
        | {"model_sha256": last.get("model_sha256", header.initial_model_sha256)}
        | {"faults": faults_words(header.config["faults"]) if config.faults else None}
        | {"suspects": last.get("suspects", [])}
    )


def _engine(run: Run, engine: str) -> str:
    if run.config.own_task:
        return run.config.build_task().engine
    return engine if run.config.task == "driving" else run.config.task


def _audit_columns(report: Row | None) -> Row:
    first = report["findings"][0] if report and report["findings"] else {}
    verdict = report["verdict"] if report else "none"
    return {"audit_verdict": verdict, "audit_round": first.get("round"), "audit_client": first.get("client")}


def _listed(cache: RunCache, key: str, name: str, with_audit: bool) -> Row:
    """One damaged run must not hide the others."""
    try:
        opened = cache.library.open(key)
        if opened.store.header.kind == "peer":
            return RunRow(**listed_peer_run(opened)).model_dump()
        if opened.store.header.kind == "coupling":
            reason = "A coupling fit; `fleetgate coupling show` writes its page"
            return RunRow.model_validate(listed_row(*opened, opened.store.status()) | {"reason": reason}).model_dump()
        run = Run(cache, *opened)
        return RunRow(**_row(run), **_audit_columns(run.audit()) if with_audit else {}).model_dump()
    except StoreDownError:
        raise
    except UNREADABLE as error:
        return {"key": key, "name": name, "status": "unreadable", "reason": describe(error)}


def _matches(run: ListedRun, word: str) -> bool:
    text = f"{run.name} {run.run_id} {run.arm_alias}".casefold()
    return word in (_INCIDENTAL.sub(" ", text) if len(word) <= _SHORT_WORD else text)


@router.get("/about")
def about(cache: TheCache) -> About:
    """What this dashboard shows. It answers even while the store is away."""
    return About(version=__version__, place=cache.library.place)


@table(router, "/runs", RunRow)
def list_runs(
    cache: TheCache,
    q: Annotated[str, Query(max_length=200, description="Words that its name, id or arm's alias must hold")] = "",
    every_kind: Annotated[bool, Query(description="Also those that /runs/RUN does not serve")] = False,
    audit: WithAudit = False,
) -> Sequence[Row]:
    """Every run of a federation, the newest first."""
    words = q.casefold().split()
    found = [run for run in cache.newest_first() if all(_matches(run, word) for word in words)]
    found = [run for run in found if every_kind or run.kind == "federation"]
    return LazyRows(found, lambda run: _listed(cache, run.key, run.name, audit))


def _health(run: Run, rounds: list[Row]) -> Row:
    limits, health = run.config.health, training_health(rounds, run.config)
    marks = [
        ("ACCEPT", limits.min_accept, "floor"),
        ("FALLBACK", limits.max_fallback, "ceiling"),
        ("REVERT", limits.max_revert, "ceiling"),
        ("FT_ROLLBACK", limits.max_ft_rollback, "ceiling"),
    ]
    shares, breached = (health.shares, health.breached) if health else ({}, [])
    return {
        "health_from_round": limits.from_round,
        "creditable": health.creditable if health else {},
        "health_marks": [
            {"mark": mark, "share": shares.get(mark), "limit": limit, "limit_is": side, "breached": mark in breached}
            for mark, limit, side in marks
        ],
    }


def weighting(run: Run) -> Row:
    rule = run.config.find_arm().weighting
    # The other rules record the plain score too.
    sgda = rule if isinstance(rule, Sgda) else Sgda(gated=False)
    uses_difficulty = rule is sgda and (sgda.score == "relative" or sgda.difficulty != 0)
    return {
        "uses_difficulty": None if isinstance(rule, Plugin) else uses_difficulty,
        "rule": "sgda" if rule is sgda else "fedavg" if rule.by_share else "own",
        "gated": sgda.gated,
        "score_of": "residuals" if sgda.score == "relative" else "bounds",
        "success_only": sgda.score == "success",
        "difficulty_term": sgda.difficulty,
    }


def _merge(config: RunConfig) -> MergeName:
    arm = config.find_arm()
    if config.privacy.on:
        return "masked" if config.privacy.secure_aggregation else "noisy"
    return "own" if "optimiser" in arm.plugins else arm.merge.name


def _candidate_names(config: RunConfig) -> dict[str, str]:
    arm, rule = config.find_arm(), config.defence.merge
    robust = rule != "arm" and f"merge by {rule}"
    if arm.weighting.by_share:  # whose own candidate is `avg`
        average = "noisy average" if config.privacy.noisy else robust or "plain average"
        if not isinstance(arm.optimiser, FullStep | Plugin):
            average = f"optimised {average.removeprefix('plain ')}"
    else:
        average = {ByShares(): "plain average", HalfStep(): "half step"}.get(arm.fallback, "trimmed mean")
    return {"agg": robust or "weighted average", "avg": average}


@router.get("/runs/{run}")
def get_run(cache: TheCache, run: TheRun, audit: WithAudit = True) -> RunDetail:
    """How a run stands now."""
    row, config, arm, report = _row(run), run.config, run.config.find_arm(), None
    rounds = run.summaries()[: row["rounds_done"]]
    power = pass_power(rounds, config)
    if audit:
        with suppress(StorageError):  # S3 may be away while Redis answers
            report = run.audit()
            row |= _audit_columns(report)
    return RunDetail(
        **row | _health(run, rounds) | weighting(run),
        generic_cost=config.generic_cost,
        learner=arm.learner.name,
        merge=_merge(config),
        personal=arm.merge.personal,
        vehicles=list(dict.fromkeys(run.vehicles())),
        candidate_names=_candidate_names(config),
        noisy=config.privacy.noisy,
        barrings=sum(bool(re.fullmatch(BARRING, name)) for name in run.store.documents()),
        participation=arm.participation,
        server_ops=arm.server_ops,
        accept_engine=_engine(run, config.acceptance_engine),
        config_sha256=run.store.header.config_sha256,
        departures=departures(config),
        waiting_for=run_status(run.store, cache.library.orders())["waiting_for"],
        entropy_floor=config.sgda.entropy_floor,
        pass_power=Power(**power) if power else None,
        audit=Audit(**report) if report else None,
    )
