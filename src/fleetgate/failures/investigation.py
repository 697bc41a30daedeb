"""From a driver's evaluated episodes to their causes, the maps that show them, and replays of the typical ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleetgate.core.pool import WorkerPool
from fleetgate.failures.causes import Finding, tally
from fleetgate.failures.inspection import inspect
from fleetgate.failures.report import DrawnMap
from fleetgate.federation.config import RunConfig
from fleetgate.federation.evaluator import in_order
from fleetgate.policy.model import Model
from fleetgate.replay import jobs
from fleetgate.scenarios.maps import MapId, episode_map
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import EpisodeResult
from fleetgate.store.records import Row

_IN_A_JOB = 8
_MAPS_DRAWN = 6


def went_wrong(results: Sequence[EpisodeResult]) -> list[tuple[int, EpisodeResult]]:
    return [(number, result) for number, result in enumerate(results) if result.unsafe or result.outcome == "timeout"]


def causes_of(config: RunConfig, engine: str, model: Model, episodes: Sequence[tuple[int, EpisodeResult]]) -> Row:
    """As one job, for a caller with a single worker."""
    return tally(inspect(config, engine, model, episodes))


@dataclass(frozen=True)
class Investigation:
    config: RunConfig
    task: DrivingTask
    model: Model
    results: Sequence[EpisodeResult]
    pool: WorkerPool

    def findings(self) -> list[Finding]:
        episodes = went_wrong(self.results)
        shards = (episodes[start : start + _IN_A_JOB] for start in range(0, len(episodes), _IN_A_JOB))
        futures = [self.pool.submit(inspect, self.config, self.task.engine, self.model, shard) for shard in shards]
        return [finding for found in in_order(futures) for finding in found]

    def maps(self) -> list[DrawnMap]:
        episodes: dict[MapId, list[int]] = {}
        for number, result in enumerate(self.results):
            map_id = episode_map(self.task.scenario(result.scenario), result.seed, self.config.driving.maps_per_stratum)
            episodes.setdefault(map_id, []).append(number)
        unsafe = {map_id: [n for n in numbers if self.results[n].unsafe] for map_id, numbers in episodes.items()}
        worst = sorted(filter(unsafe.__getitem__, unsafe), key=lambda map_id: -len(unsafe[map_id]))[:_MAPS_DRAWN]
        roads = in_order([self.pool.submit(jobs.road_of, self.task.engine, map_id) for map_id in worst])
        return [
            (road, f"{len(unsafe[map_id])} of {len(episodes[map_id])} unsafe", unsafe[map_id])
            for road, map_id in zip(roads, worst, strict=True)
        ]

    def replays(self, causes: Sequence[Row], name: str) -> dict[str, bytes]:
        """A GIF of each cause's typical episode, by its file's name."""
        futures = {}
        for rank, cause in enumerate(causes, 1):
            number = cause["typical_episode"]
            words = f"Cause {rank}: {cause['object']}, {cause['side']}, {cause['block']}"
            side = jobs.Driven(name, self.model, self.results[number])
            job = self.pool.submit(jobs.episode_as_gif, self.config, self.task.engine, number, [side], words)
            futures[f"cause-{rank}-episode-{number}.gif"] = job
        return dict(zip(futures, in_order(list(futures.values())), strict=True))
