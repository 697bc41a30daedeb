"""Routes for a round's acceptance episodes, and for replaying one in a simulator process."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, TypeVar, get_args

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from fleetgate.core.errors import RunFailedError
from fleetgate.replay import jobs
from fleetgate.replay.replayer import QueueFullError, Replayer, Waiting
from fleetgate.replay.stored import Candidate, Comparison, Difference, Pair, pair_row
from fleetgate.replay.trace import Replay, View
from fleetgate.sim.episode import Outcome
from fleetgate_dashboard.problems import Problem, problem
from fleetgate_dashboard.routing import Index, LazyRows, Shape, TheRun, attachment, table

T = TypeVar("T")
_ROUND = "/runs/{run}/rounds/{round}"
_WAIT_SECONDS = 0.4  # in which a warm twin is often done, and saves the caller a second request
_AGAIN = {"Retry-After": "1"}


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    with Replayer() as app.state.replayer:
        yield


router = APIRouter(tags=["episodes"], lifespan=_lifespan)


class Acceptance(Shape):
    candidate: Candidate
    candidates: list[Candidate] = Field(description="All that the round tested; with a client, only `personal`")
    client: int | None = Field(description="Whose personal model it is")
    engine: str
    episodes: int
    differing: dict[Difference, int] = Field(description="Episodes, by the first thing in which the two differ")
    only_candidate_unsafe: int
    only_prev_unsafe: int
    pruned: list[str] = Field(description="Those of the two models that are gone")
    obstacle: str | None = Field(description="Why none of the episodes can be replayed")


class EpisodeRow(Shape):
    episode: int = Field(description="Its place in the round's acceptance test, from 0")
    scenario: str
    seed: int
    differs: Difference = Field(description="The first of these in which the two do")
    reward_gap: float = Field(description="The candidate's less the previous model's")
    candidate_outcome: Outcome
    candidate_proximity: bool
    candidate_unsafe: bool
    candidate_reward: float
    candidate_steps: int
    prev_outcome: Outcome
    prev_proximity: bool
    prev_unsafe: bool
    prev_reward: float
    prev_steps: int


class EpisodeDetail(EpisodeRow):
    rank: int = Field(description="Its place in the list, from 0")
    before: int | None = Field(description="The episode above it in the list")
    after: int | None


class Queued(Shape):
    ahead: int = Field(description="Replays before this one; 0 while it runs")


QUEUE: dict[int | str, dict[str, Any]] = {
    202: {"model": Queued, "description": "It is not ready; ask again. One that nobody asks for is dropped"},
    409: {"model": Problem, "description": "The run cannot be read, or the replay failed. Asking again tries again"},
    429: {"model": Problem, "description": "The queue is full"},
}


def _comparison(
    run: TheRun,
    round: Index,
    candidate: Annotated[Candidate | None, Query(description="By default the published one, else the first")] = None,
    client: Annotated[int | None, Query(ge=0, description="For the test of that client's personal model")] = None,
) -> Comparison:
    return Comparison(run.store, round, candidate, client)


TheComparison = Annotated[Comparison, Depends(_comparison)]


@router.get(f"{_ROUND}/acceptance")
def get_acceptance(comparison: TheComparison) -> Acceptance:
    """How a candidate's episodes compare with the previous model's, or the release's. 404 in a round without a test."""
    pairs = comparison.pairs()
    differing = Counter(pair.differs for pair in pairs)
    worse = sum(pair.candidate.unsafe and not pair.prev.unsafe for pair in pairs)
    return Acceptance(
        candidate=comparison.candidate,
        candidates=comparison.candidates,
        client=comparison.client,
        engine=comparison.engine,
        episodes=len(pairs),
        differing={kind: differing[kind] for kind in get_args(Difference)},
        only_candidate_unsafe=worse,
        only_prev_unsafe=differing["unsafe"] - worse,
        pruned=comparison.pruned(),
        obstacle=comparison.obstacle(),
    )


@table(router, f"{_ROUND}/episodes", EpisodeRow)
def list_episodes(comparison: TheComparison) -> LazyRows[Pair]:
    """A candidate beside the previous model: first where only one was unsafe, then by outcome, then by reward gap."""
    return LazyRows(comparison.pairs(), pair_row)


@router.get(f"{_ROUND}/episodes/{{episode}}")
def get_episode(comparison: TheComparison, episode: Index) -> EpisodeDetail:
    """One row of that list, and its neighbours."""
    pairs = comparison.pairs()
    rank, order = comparison.rank(pairs, episode), [None, *(pair.episode for pair in pairs), None]
    return EpisodeDetail(**pair_row(pairs[rank]), rank=rank, before=order[rank], after=order[rank + 2])


def when_ready(request: Request, key: Hashable, prepare: Callable[[], Callable[[], T]]) -> T | Response:
    """What the simulator process makes of the job that `prepare` returns, or else its place in the queue."""
    replayer: Replayer = request.app.state.replayer
    try:
        answer = replayer.ask(key, prepare, _WAIT_SECONDS)
    except QueueFullError as error:
        return problem(429, "queue-full", str(error), _AGAIN)
    except RunFailedError as error:
        return problem(409, "replay-failed", str(error))
    return JSONResponse(answer._asdict(), 202, _AGAIN) if isinstance(answer, Waiting) else answer


def _replayed(
    request: Request, comparison: Comparison, episode: int, job: Callable[..., T], *options: str
) -> T | Response:
    key = (comparison.identity(), episode, options)
    return when_ready(request, key, lambda: partial(job, comparison.plan(episode), *options))


@router.get(f"{_ROUND}/episodes/{{episode}}/replay", response_model=Replay, responses=QUEUE)
def get_replay(request: Request, comparison: TheComparison, episode: Index) -> Replay | Response:
    """The episode played again by both models, seen from above. 404 if both were pruned, or the task has no road."""
    return _replayed(request, comparison, episode, jobs.replay)


@router.get(
    f"{_ROUND}/episodes/{{episode}}/replay.gif",
    responses=QUEUE | {200: {"content": {"image/gif": {}}}},
)
def get_replay_gif(request: Request, comparison: TheComparison, episode: Index, view: View = "follow") -> Response:
    """The same, as `fleetgate replay` writes it."""
    gif = _replayed(request, comparison, episode, jobs.replay_as_gif, view)
    return gif if isinstance(gif, Response) else Response(gif, media_type="image/gif", headers=attachment(request))
