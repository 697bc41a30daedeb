"""Finding in a stored run the episodes that can be replayed, each candidate's beside the previous model's."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self, get_args

from pydantic import BaseModel

from fleetgate.aggregate import acceptance
from fleetgate.core.errors import InputError, StorageError
from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import stored_config
from fleetgate.federation.machines import MachineLog
from fleetgate.policy.model import Model
from fleetgate.sim.episode import EpisodeResult, Outcome
from fleetgate.store.contents import episode_results, finished_round, learner_hashes, load_model, personal_hashes
from fleetgate.store.interface import RunStore
from fleetgate.store.lifecycle import ENVIRONMENT
from fleetgate.store.records import CANDIDATE, RoundRecord, anchor_name, decode, global_name, personal_name

# As the dashboard's API lists them. The last two are the release test's, and a client's own.
Candidate = Literal["agg", "avg", "ft", "candidate", "personal"]
_PREVIOUS = acceptance.Candidate.PREVIOUS.value
Difference = Literal["unsafe", "outcome", "reward", "none"]
_ENDINGS = {"success": "arrived", "collision": "collided", "offroad": "left the road", "timeout": "timed out"}
_OWN_ENDINGS = _ENDINGS | {"success": "succeeded", "failure": "failed"}


class Result(BaseModel):
    """What a run records of an episode, and what a replay must reproduce to the bit."""

    outcome: Outcome
    proximity: bool
    unsafe: bool
    reward: float
    steps: int

    @classmethod
    def of(cls, result: EpisodeResult) -> Self:
        return cls(**{name: getattr(result, name) for name in cls.model_fields})

    def ending(self, own_task: bool = False) -> str:
        ending = (_OWN_ENDINGS if own_task else _ENDINGS)[self.outcome]
        if not self.unsafe or self.outcome in ("collision", "offroad"):
            return ending
        if own_task:
            return f"{ending}, with a {'violation' if self.proximity else 'cost'}"
        return f"{ending}, with a near miss"


class Pair(BaseModel):
    episode: int  # its place in the round's acceptance test, from 0
    scenario: str
    seed: int
    candidate: Result
    prev: Result
    differs: Difference  # the first of these in which the two do
    reward_gap: float  # the candidate's less prev's


def _difference(candidate: EpisodeResult, prev: EpisodeResult) -> Difference:
    if candidate.unsafe != prev.unsafe:
        return "unsafe"
    if candidate.outcome != prev.outcome:
        return "outcome"
    return "reward" if candidate.reward != prev.reward else "none"


def _rank(pair: Pair) -> tuple[bool, bool, float, int]:
    return pair.differs != "unsafe", pair.candidate.outcome == pair.prev.outcome, -abs(pair.reward_gap), pair.episode


def pair_up(candidate: Sequence[EpisodeResult], prev: Sequence[EpisodeResult]) -> list[Pair]:
    """By position, as PASS does. First come those that only one drove safely, then other outcomes, then reward gaps."""
    pairs = (
        Pair(
            episode=number,
            scenario=new.scenario,
            seed=new.seed,
            candidate=Result.of(new),
            prev=Result.of(old),
            differs=_difference(new, old),
            reward_gap=new.reward - old.reward,
        )
        for number, (new, old) in enumerate(zip(candidate, prev, strict=True))
    )
    return sorted(pairs, key=_rank)


def pair_row(pair: Pair) -> dict[str, Any]:
    """Flat, for a table."""
    row = pair.model_dump(exclude={"candidate", "prev"})
    for side, result in (("candidate", pair.candidate), ("prev", pair.prev)):
        row |= {f"{side}_{name}": value for name, value in result}
    return row


class TestedModel(NamedTuple):
    name: str
    sha256: str
    model: Model | None  # None if it was pruned
    recorded: Result


class Plan(NamedTuple):
    run_id: str
    round: int
    config: RunConfig
    engine: str
    pair: Pair
    models: list[TestedModel]  # the candidate, then prev
    environment: dict[str, Any] | None  # in which the run began

    @property
    def file_name(self) -> str:
        return f"round-{self.round}-{self.models[0].name}-episode-{self.pair.episode}.gif"


class Comparison:
    """One candidate's acceptance test in one round. By default the latest round, and the candidate it published.

    With a client, it is the test of that client's personal model against the release.
    """

    def __init__(
        self, store: RunStore, round_: int | None = None, candidate: str | None = None, client: int | None = None
    ) -> None:
        self._store, self.record = store, _tested_round(store, round_)
        models = self.record.models
        tested: Sequence[Candidate] = get_args(Candidate) if self.record.summary["label"] else ["candidate"]
        self.candidates: list[Candidate] = [name for name in tested if name in models]
        if client is not None:
            _check_personal_test(self.record, client)
            self.candidates = ["personal"]
        published = [name for name in self.candidates if models.get(name) == models["published"]]
        wanted = [name for name in self.candidates if name == candidate]
        if candidate is not None and not wanted:
            raise InputError(
                f"round {self.record.round} tested no candidate {candidate!r:.40}; it has {', '.join(self.candidates)}"
            )
        self.candidate = (wanted or published or self.candidates)[0]
        test = self.record.release if self.candidate == CANDIDATE else None
        self.other = anchor_name(len(test["comparisons"]) - 1) if test else _PREVIOUS  # whom it was tested against
        self.name: str = self.candidate  # of its model and its episodes, in the record
        if client is not None:
            self.name, self.other = personal_name(client), global_name(client)
        self.client = client
        self.engine: str = self.record.summary["accept_engine"]
        self.of_own_task = "own_task" in store.header.config

    def pairs(self) -> list[Pair]:
        """Those that differ first."""
        return pair_up(*self._paired())

    def _paired(self) -> tuple[list[EpisodeResult], list[EpisodeResult]]:
        new, old = episode_results(self._store, self.record, self.name, self.other)
        new = new if self.other == _PREVIOUS else new[: len(old)]  # a release stops driving once it is settled
        if not new or [(r.scenario, r.seed) for r in new] != [(r.scenario, r.seed) for r in old]:
            raise StorageError(
                f"round {self.record.round} is damaged: {self.name} and {self.other} have other episodes"
            )
        return new, old

    def results(self, name: str | None = None) -> list[EpisodeResult]:
        """Of the episodes that both drove: the candidate's, unless the other model is named."""
        return self._paired()[name == self.other]

    def rank(self, pairs: list[Pair], episode: int) -> int:
        if not 0 <= episode < len(pairs):
            raise InputError(
                f"there is no episode {episode}: round {self.record.round} has {len(pairs)}, counted from 0"
            )
        return [pair.episode for pair in pairs].index(episode)

    def identity(self) -> Hashable:
        """All that its replays depend on. It is much less to read than a plan."""
        record, models = self.record, frozenset(self.record.models.items())
        return self._store.header.run_id, record.round, record.episodes_sha256, models, self.name, *self.pruned()

    def pruned(self) -> list[str]:
        names = (self.name, self.other)
        return [name for name in names if self._store.blob_size(self.record.models[name]) is None]

    def obstacle(self) -> str | None:
        """Why none of these episodes can be replayed."""
        if self._store.header.config["task"] != "driving":
            return f"the {self._store.header.config['task']} task has no road, so there is nothing to draw from above"
        if learner_hashes(self.record):
            return (
                "each client has a model of its own; `fleetgate evaluate RUN --client N --replay E` draws one of those"
            )
        if len(self.pruned()) == 2:
            return (
                f"the models {self.name} and {self.other} of round {self.record.round} were both pruned, "
                "so its episodes can be listed but not replayed"
            )
        return None

    def plan(self, episode: int | None = None) -> Plan:
        """By default of the episode on which the two differ most."""
        if obstacle := self.obstacle():
            raise InputError(obstacle)
        store, record, pairs, pruned = self._store, self.record, self.pairs(), self.pruned()
        pair = pairs[0 if episode is None else self.rank(pairs, episode)]
        models = [
            TestedModel(
                name, record.models[name], None if name in pruned else load_model(store, record.models[name]), was
            )
            for name, was in ((self.name, pair.candidate), (self.other, pair.prev))
        ]
        environment = None
        with suppress(StorageError):  # it only helps to explain a mismatch
            evaluator = MachineLog(store, record.round).first_evaluator()
            environment = evaluator.as_dict() if evaluator else decode(store.get_document(ENVIRONMENT), ENVIRONMENT)
        config = stored_config(store.header)
        return Plan(store.header.run_id, record.round, config, self.engine, pair, models, environment)


def _check_personal_test(record: RoundRecord, client: int) -> None:
    if not (clients := len(personal_hashes(record))):
        raise InputError(f"round {record.round} tested no personal model; an arm with any tests them in its last round")
    if not 0 <= client < clients:
        raise InputError(f"there is no client {client}: the run has {clients}, counted from 0")
    if global_name(client) not in record.models:
        raise InputError(f"client {client}'s personal model was not tested, since the server cannot drive its scenario")


def _tested_round(store: RunStore, round_: int | None) -> RoundRecord:
    done = store.rounds_done()
    if not done:
        raise InputError("the run has finished no round, so it has no episodes yet")
    record = finished_round(store, done - 1 if round_ is None else round_)
    if record.summary["label"] or record.release:
        return record
    tested = [row["round"] for row in store.summaries() if row.get("release_outcome")]
    if round_ is None and tested:
        return finished_round(store, tested[-1])
    if tested:
        raise InputError(f"round {record.round} tested no model; those that did are {', '.join(map(str, tested))}")
    raise InputError(
        f"the arm {store.header.config['arm']} has no ServerOps, and the run has made no release test, "
        "so there are no acceptance episodes"
    )
