"""How much work a run is, and how far it has got. No result depends on any of this."""

import threading
import time
from collections.abc import Callable
from typing import Any

from fleetgate.federation.config import RunConfig
from fleetgate.sim.episode import EpisodeResult
from fleetgate.sim.task import Task

_PUBLISH_SECONDS = 0.25
# agg, avg, prev and the fine-tuned model.
_EVALUATIONS = 4


def client_work(config: RunConfig, task: Task) -> int:
    return config.iterations * config.ppo.rollout_steps + config.scoring.episodes * task.typical_episode_steps


def work_from(first_round: int, config: RunConfig, task: Task) -> int:
    """The simulator steps of all rounds from this one on, were every episode of typical length."""
    rounds = range(first_round, config.rounds)
    refits = sum(config.curves.refits(round_) for round_ in rounds)
    episodes = refits * config.scoring.episodes * len(task.suites()["fit"].scenarios)
    if config.find_arm().server_ops:
        episodes += len(rounds) * (_EVALUATIONS * config.acceptance.n_eval + config.finetune.episodes)
    return episodes * task.typical_episode_steps + len(rounds) * config.client_count * client_work(config, task)


class Progress:
    """Steps and work since this process took up the run."""

    def __init__(
        self, config: RunConfig, task: Task, first_round: int, publish: Callable[[dict[str, Any]], None]
    ) -> None:
        self._publish, self._episode_work = publish, task.typical_episode_steps
        self._client_work, self._total = client_work(config, task), work_from(first_round, config, task)
        self._lock = threading.Lock()
        self._started, self._published = time.monotonic(), 0.0
        self._round, self._phase = first_round, "starting"
        self._steps = self._work = 0.0
        self._clients: dict[int, tuple[float, float]] = {}
        self._add(0, 0, now=True)

    def begin(self, round_: int, phase: str) -> None:
        with self._lock:
            self._round, self._phase, self._clients = round_, phase, {}
            self._add(0, 0, now=True)

    def episode(self, result: EpisodeResult) -> None:
        with self._lock:
            self._add(result.steps, self._episode_work)

    def client(self, client_id: int, steps: float, done: bool) -> None:
        with self._lock:
            old_steps, old_work = self._clients.get(client_id, (0, 0))
            work = self._client_work if done else min(steps, self._client_work)
            self._clients[client_id] = (steps, work)
            self._add(steps - old_steps, work - old_work)

    def _add(self, steps: float, work: float, *, now: bool = False) -> None:
        self._steps += steps
        self._work += work
        clock = time.monotonic()
        if now or clock - self._published > _PUBLISH_SECONDS:
            self._published, elapsed = clock, clock - self._started
            measured = self._work > 0 and self._steps > 0
            self._publish(
                {
                    "round": self._round,
                    "phase": self._phase,
                    "share_done": min(self._work / self._total, 1.0),
                    "steps_per_second": self._steps / elapsed if measured else None,
                    "seconds_left": max(self._total - self._work, 0) * elapsed / self._work if measured else None,
                }
            )
