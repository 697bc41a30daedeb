"""Routes for what a run hands out, the evidence for it, and where it fails."""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from fleetgate.aggregate.release import Outcome
from fleetgate.core.errors import InputError
from fleetgate.failures.causes import Object, Side
from fleetgate.failures.investigation import causes_of, went_wrong
from fleetgate.federation import release_text
from fleetgate.federation.personal_report import personal_report
from fleetgate.federation.release_report import current_release, first_and_last, release_history
from fleetgate.replay.stored import Candidate, Comparison
from fleetgate.store.contents import load_model
from fleetgate.store.records import CANDIDATE, Row
from fleetgate.store.releases import How, releases
from fleetgate_dashboard.episodes import QUEUE, when_ready
from fleetgate_dashboard.history import Run
from fleetgate_dashboard.routing import Shape, TheRun, table

router = APIRouter(tags=["releases"])
Rate = Literal["sr", "cr", "c_ind"]
_MOST_INSPECTED = {"twin": 300, "metadrive": 20}  # episodes, each of which is driven again


class ReleaseRow(Shape):
    round: int | None = Field(description="Null for the starting model")
    model_sha256: str
    how: How
    within_bound: bool
    reason: str | None = Field(description="Of a decision by hand")
    by: str | None
    at: str | None


class Rates(Shape):
    start: float
    release: float


class AgainstStart(Shape):
    episodes: int
    start_episodes: int = Field(description="The first of those, which the start drove too")
    sr: Rates
    cr: Rates
    c_ind: Rates


class CurrentRelease(ReleaseRow):
    words: list[str] = Field(description="What is handed out, and on what grounds. The first can stand alone")
    bound: str | None = Field(description="What the release test promises; null in a run without it")
    against_start: AgainstStart | None
    parent: str | None = Field(description="What the run went on from")
    personal: str | None = Field(description="How many clients are handed a personal model; null in other arms")


class ComparisonRow(Shape):
    round: int
    outcome: Outcome
    against: str = Field(description="The release that the round's model was compared with")
    episodes: int
    rate: Rate
    candidate: float
    release: float
    margin: float
    finding: Literal["held", "open", "worse", "free"] = Field(description="Free: that release binds in SR alone")


class Cause(Shape):
    episodes: int
    object: Object
    side: Side
    block: str
    speed: str
    shock: bool
    collisions: int
    offroad: int
    typical_episode: int


class Timeouts(Shape):
    episodes: int
    block: str
    state: Literal["moving", "held up", "standing"]
    typical_episode: int


class Event(Shape):
    episode: int
    outcome: str
    object: Object
    block: str
    along: float = Field(description="Through the block, from 0 to 1")
    across: float = Field(description="From the carriageway's left edge, 0, to its right, 1")
    kmh: float


class Failures(Shape):
    round: int
    candidate: Candidate
    is_release: bool
    client: int | None = Field(description="Whose own scenario was driven")
    is_personal: bool = Field(description="Whether it is that client's personal model, or else the global one")
    engine: str
    episodes: int = Field(description="The first so many of the round's test were looked at")
    causes: list[Cause]
    timeouts: list[Timeouts]
    events: list[Event]


@router.get("/runs/{run}/release")
def get_release(run: TheRun) -> CurrentRelease:
    """The model that `export` hands out, beside the starting model."""
    rounds, config = run.summaries(), run.config
    release = current_release(run.store, rounds, config)
    words = release_text.release_words(release, config.generic_cost)
    if moved := first_and_last(run.store, rounds, config):
        words.append(release_text.first_and_last_words(moved, config.generic_cost))
    bound, parent = release["bound"], run.store.header.config.get("parent")
    release["bound"] = bound and release_text.bound_words(bound, config.generic_cost)
    personal = personal_report(run.store, config)
    return CurrentRelease(
        **release,
        words=words,
        parent=parent and release_text.parent_words(parent),
        personal=None if personal is None else release_text.personal_summary(personal),
    )


@table(router, "/runs/{run}/releases", ReleaseRow)
def list_releases(run: TheRun) -> list[Row]:
    """Oldest first, with those made by hand. The last is the run's release."""
    return list(release_history(run.store)["releases"])


@table(router, "/runs/{run}/release-tests", ComparisonRow)
def list_release_tests(run: TheRun) -> list[Row]:
    """A row for each test, each release that its candidate had to match, and each rate."""
    return [
        {"round": test["round"], "outcome": test["outcome"], "against": release_text.model_name(each)}
        | {"episodes": each["episodes"], "rate": rate, "margin": margin, **each["changes"][rate]}
        | {"finding": release_text.finding(each, rate)}
        for test in release_history(run.store)["tests"]
        for each in reversed(test["comparisons"])
        for rate, margin in run.config.release.margins.items()
    ]


def _tested(run: Run) -> Comparison:
    """The release's own test; or, if it had none, the latest that the run has."""
    rounds = run.summaries()
    round_ = releases(run.store, rounds)[-1].round
    if round_ is not None and rounds[round_].get("release_outcome") not in (None, "ROLLBACK"):
        return Comparison(run.store, round_, CANDIDATE)
    return Comparison(run.store)


@router.get("/runs/{run}/failures", response_model=Failures, responses=QUEUE)
def get_failures(
    request: Request,
    run: TheRun,
    client: Annotated[int | None, Query(ge=0, description="For the model that it is handed, in its own test")] = None,
) -> Failures | Response:
    """The causes of the release's unsafe test episodes. 404 if the run has no such episodes, or the task no road."""
    if run.config.find_arm().merge.per_client:
        raise InputError("each client has a model of its own; `fleetgate failures RUN --client N` looks at one")
    test = _tested(run) if client is None else Comparison(run.store, client=client)
    if obstacle := test.obstacle():
        raise InputError(obstacle)
    rows = personal_report(run.store, run.config)
    personal = bool(rows and client is not None and rows[client]["personal"])
    name = test.name if client is None or personal else test.other
    if name in test.pruned():
        raise InputError(f"the model that round {test.record.round} tested was pruned")
    results, sha256 = test.results(name), test.record.models[name]
    wrong, most = went_wrong(results), _MOST_INSPECTED[test.engine]
    found = when_ready(
        request,
        (test.identity(), "failures", name),
        lambda: partial(causes_of, run.config, test.engine, load_model(run.store, sha256), wrong[:most]),
    )
    if isinstance(found, Response):
        return found
    return Failures(
        **found,
        round=test.record.round,
        candidate=test.candidate,
        is_release=sha256 == releases(run.store, run.summaries())[-1].model_sha256,
        client=client,
        is_personal=personal,
        engine=test.engine,
        episodes=wrong[most][0] if len(wrong) > most else len(results),
    )
