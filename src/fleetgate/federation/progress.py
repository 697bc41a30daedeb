"""How much work a run is, and how far it has got. No result depends on any of this."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from fleetgate.aggregate.release import tested_rounds
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import Liveness
from fleetgate.federation.schedule import schedule
from fleetgate.learn.learner import Learner
from fleetgate.sim.episode import EpisodeResult

# The stages of a round, and how displays name each.
STAGES = {
    "starting": "starting",
    "fit": "fitting curves",
    "clients": "clients training",
    "aggregate": "aggregating",
    "distill": "distilling",
    "accept": "testing {candidate}",
    "finetune": "fine-tuning",
    "release": "testing for release",
    "store": "storing",
}
_PUBLISH_SECONDS = 0.25
_SHARE_FOR_A_FORECAST = 0.1  # of a round; any less says nothing about the pace
_TYPICAL_TEST = 5000  # episodes of all the models in a release test, which stops when it can
log = logging.getLogger(__name__)


# Work is counted in seconds of one typical core, with every episode of typical length.
def _episode_work(config: RunConfig, engine: str) -> float:
    task = config.build_task(engine)
    return task.typical_episode_steps / task.typical_steps_per_second


def training_step_work(config: RunConfig, learner: Learner | None = None) -> float:
    return 1 / config.build_task().typical_steps_per_second + (learner or config.find_arm().learner).seconds_per_step


def _client_work(config: RunConfig) -> float:
    training = config.local_steps * training_step_work(config)
    return training + config.scoring.episodes * _episode_work(config, config.engine)


class Workload(NamedTuple):
    train_steps: int
    episodes: dict[str, int]  # all but the clients' training, by the config's name for the engine


def workload(first_round: int, config: RunConfig) -> Workload:
    """Of all rounds from this one on, exactly, but without the release tests."""
    arm, suites, rounds = config.find_arm(), config.build_task().suites(), range(first_round, config.rounds)
    turns, refits = sum(map(len, schedule(config).called[first_round:])), sum(map(config.refits, rounds))
    episodes = Counter[str]()
    episodes[config.engine] = config.scoring.episodes * (turns + refits * len(suites["fit"].scenarios))
    for use in arm.server_episodes():
        engine = config.acceptance_engine if use.suite == "accept" else config.engine
        scenarios = len(suites[use.suite].scenarios)
        episodes[engine] += len(rounds) * scenarios * use.of_each(scenarios)
    return Workload(turns * config.local_steps, dict(episodes))


def release_episodes(first_round: int, config: RunConfig) -> int:
    """Typical of the release tests from this round on."""
    tests = sum(round_ >= first_round for round_ in tested_rounds(config.rounds, config.release))
    return tests * min(_TYPICAL_TEST, 2 * config.release.max_episodes)


def work_from(first_round: int, config: RunConfig) -> float:
    steps, episodes = workload(first_round, config)
    driving = sum(count * _episode_work(config, engine) for engine, count in episodes.items())
    testing = release_episodes(first_round, config) * _episode_work(config, config.acceptance_engine)
    return steps * training_step_work(config) + driving + testing


class Progress:
    """Steps and work since this process took up the run."""

    def __init__(self, config: RunConfig, first_round: int, publish: Callable[[dict[str, Any]], None]) -> None:
        self._config, self._publish, self._total = config, publish, work_from(first_round, config)
        self._client_work, self._step_work = _client_work(config), training_step_work(config)
        self._lock = threading.Lock()
        self._published = self._steps = self._work = 0.0
        self._clients: dict[int, tuple[float, float]] = {}
        self._waiting_for: list[str] = []
        self._liveness: dict[str, Any] = {}
        self._round = self._first_round = first_round
        self._pace_since = (time.monotonic(), 0.0, 0.0)  # clock, steps, work
        self.begin(first_round, "starting")

    def begin(self, round_: int, stage: str, engine: str | None = None, candidate: str = "") -> None:
        phase = STAGES[stage].format(candidate=candidate)
        log.info(phase, extra={"round": round_, "stage": stage})
        with self._lock:
            if self._round == self._first_round != round_:
                # The first round also compiles and builds maps, so it says little about the others.
                self._pace_since = (time.monotonic(), self._steps, self._work)
            self._round, self._stage, self._phase, self._clients = round_, stage, phase, {}
            self._advanced, self._waiting_for = time.monotonic(), []
            self._episode_work = _episode_work(self._config, engine or self._config.engine)
            self._add(0, 0, now=True)

    def episode(self, result: EpisodeResult) -> None:
        with self._lock:
            self._add(result.steps, self._episode_work)

    def client(self, client_id: int, steps: float, done: bool) -> None:
        with self._lock:
            old_steps, old_work = self._clients.get(client_id, (0, 0))
            work = self._client_work if done else min(steps * self._step_work, self._client_work)
            self._clients[client_id] = (steps, work)
            self._add(steps - old_steps, work - old_work)

    def waiting(self, waiting_for: list[str], clients: list[Liveness]) -> None:
        with self._lock:
            self._liveness = {
                "client_silence": [round(client.silent_seconds) if client.heard else None for client in clients],
                "clients_awaited": [client_id for client_id, client in enumerate(clients) if client.awaited],
            }
            # With nobody away, a stage that the evaluator plays waits for its rollouts.
            if not waiting_for and self._stage in ("fit", "distill", "accept", "finetune", "release"):
                waiting_for = ["the evaluator's rollouts"]
            self._waiting_for = waiting_for
            self._add(0, 0, now=True)

    def _add(self, steps: float, work: float, *, now: bool = False) -> None:
        self._steps += steps
        self._work += work
        clock = time.monotonic()
        if steps or work:
            self._advanced = clock
        if now or clock - self._published > _PUBLISH_SECONDS:
            self._published = clock
            elapsed, steps, work = (
                a - b for a, b in zip((clock, self._steps, self._work), self._pace_since, strict=True)
            )
            measured = steps > 0 and work > _SHARE_FOR_A_FORECAST * self._total / self._config.rounds
            self._publish(
                {
                    "round": self._round,
                    "stage": self._stage,
                    "phase": self._phase,
                    "waiting_for": self._waiting_for,
                    "seconds_since_progress": clock - self._advanced,
                    "share_done": min(self._work / self._total, 1.0),
                    "steps_per_second": steps / elapsed if measured else None,
                    "seconds_left": max(self._total - self._work, 0) * elapsed / work if measured else None,
                    **self._liveness,
                }
            )
