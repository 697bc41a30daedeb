"""Evaluations of frozen models, and the files that keep every episode of them."""

import gzip
import json
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from fleetgate.core.errors import StorageError
from fleetgate.core.files import write_atomic
from fleetgate.federation.config import RunConfig
from fleetgate.policy.model import Model
from fleetgate.sim.episode import EpisodeKey, EpisodeResult
from fleetgate.sim.task import Scenario, Suite
from fleetgate.store.records import decode
from fleetgate.study.folder import Document, Workspace, encode
from fleetgate.study.journal import sha256
from fleetgate.study.plan.suites import OWN_SCENARIOS, find_suite


class Evaluation(NamedTuple):
    """One evaluation. The config's namespace and seed pick the episodes, and its penalty gives their reward."""

    config: RunConfig
    models: Sequence[Model]  # several take turns, episode by episode
    keys: Sequence[EpisodeKey]
    engine: str
    own_scenarios: bool = False  # each model drives the scenario in its own place, and no other

    @classmethod
    def on(
        cls, config: RunConfig, models: Sequence[Model], suite: str, each: int, engine: str = "same"
    ) -> "Evaluation":
        keys = find_suite(config, suite).episodes(config.streams, 0, each)
        return cls(config, models, keys, config.engine if engine == "same" else engine, suite == OWN_SCENARIOS)

    @classmethod
    def on_validation_seeds(
        cls, config: RunConfig, model: Model, scenarios: list[Scenario], each: int, engine: str
    ) -> "Evaluation":
        return cls(config, [model], Suite("validation", scenarios).episodes(config.streams, 0, each), engine)

    def model_indices(self) -> list[int]:
        """Which model drives each episode. It does not depend on how many episodes follow."""
        places = {name: place for place, name in enumerate(dict.fromkeys(key.scenario for key in self.keys))}
        driven, drivers = dict.fromkeys(places, 0), []
        for key in self.keys:
            drivers.append((places[key.scenario] + driven[key.scenario]) % len(self.models))
            if not self.own_scenarios:
                driven[key.scenario] += 1
        return drivers

    def file(self, salt: str) -> str:
        """Named by a hash of all that the results depend on, so that no evaluation is repeated."""
        values = self.config.as_dict()
        asked = [values[name] for name in ("task", "clients", "driving", "penalty")]
        asked += [[model.sha256 for model in self.models], self.keys, self.engine, self.own_scenarios, salt]
        asked += [values["own_task"]] if "own_task" in values else []
        return f"episodes/{sha256(json.dumps(asked, sort_keys=True).encode())[:24]}.json.gz"


class Spent(Document):
    episodes: int
    steps: int
    cpu_seconds: float


class EvaluationResult(NamedTuple):
    file: str
    episodes: list[EpisodeResult]
    cpu_seconds: float

    @property
    def spent(self) -> Spent:
        steps = sum(episode.steps for episode in self.episodes)
        return Spent(episodes=len(self.episodes), steps=steps, cpu_seconds=self.cpu_seconds)


def save_episodes(study: Workspace, file: str, episodes: Sequence[EpisodeResult], cpu_seconds: float) -> None:
    content = encode({"cpu_seconds": cpu_seconds, "episodes": [vars(result) for result in episodes]}, None)
    write_atomic(study.folder / file, gzip.compress(content, 6, mtime=0))


def load_episodes(study: Workspace, file: str) -> EvaluationResult:
    try:
        content = decode(gzip.decompress(study.read_bytes(file)), str(study.folder / file))
        return EvaluationResult(
            file, [EpisodeResult(**fields) for fields in content["episodes"]], content["cpu_seconds"]
        )
    except (OSError, EOFError, zlib.error, KeyError, TypeError):
        raise StorageError(f"{study.folder / file} is damaged") from None
