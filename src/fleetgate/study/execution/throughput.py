"""How fast this machine plays a plan's runs, measured, and what work will cost at that speed."""

import json
import time
from collections import Counter
from collections.abc import Mapping, Set
from typing import NamedTuple

from fleetgate.federation import jobs
from fleetgate.federation.config import RunConfig
from fleetgate.federation.progress import release_episodes, training_step_work, workload
from fleetgate.learn.learner import MethodLearner
from fleetgate.learn.ppo_penalty import PpoPenalty
from fleetgate.policy.model import Model
from fleetgate.sim.episode import EpisodeKey
from fleetgate.study import journal
from fleetgate.study.execution.runner import StudyRunner
from fleetgate.study.folder import Document
from fleetgate.study.plan.configs import run_config, starting_model
from fleetgate.study.plan.settings import StudyPlan

THROUGHPUT = "throughput.json"
_SCENARIOS = 16
_FAST = 4000  # steps a second, from which a probe can afford more episodes
_BYTES_PER_CLIENT_ROW = 3000
_MODELS_PER_ROUND = {True: 3, False: 1}  # with and without ServerOps
_GZIP_RATIO = 0.25


class Speed(Document):
    """Of one core."""

    seconds_per_train_step: float | None  # None for an engine that only evaluates
    seconds_per_episode: float
    bytes_per_episode: float


class Throughput(Document):
    about: str  # a hash of what the speeds depend on
    engines: dict[str, Speed]
    model_bytes: int


class Cost(NamedTuple):
    cpu_seconds: float = 0.0
    disk_bytes: float = 0.0

    def plus(self, *others: "Cost") -> "Cost":
        return Cost(*map(sum, zip(self, *others, strict=True)))


def probe(config: RunConfig, model: Model, trains: bool) -> Speed:
    """Runs in a worker, on development seeds. Maps are loaded and code is compiled before the clock starts."""
    from fleetgate.learn.local import train_locally

    task = config.build_task()
    scenarios, fast = task.clients()[:_SCENARIOS], task.typical_steps_per_second > _FAST
    seeds = [config.streams.seeds("train", 0, slot) for slot in range(len(scenarios))]
    each = 12 if fast else 1
    keys = [EpisodeKey(s.name, seed) for s, own in zip(scenarios, seeds, strict=True) for seed in own[:each]]
    for key in keys:
        task.start(key)

    def train(place: int) -> float:
        name = scenarios[place].name
        trained = train_locally(task, model, name, seeds[place], PpoPenalty(config.ppo, config.penalty), iterations=1)
        return trained.telemetry["train_steps"]

    jobs.evaluate(config, model, keys[:1], config.engine)
    started = time.process_time()
    results = jobs.evaluate(config, model, keys, config.engine)
    per_episode, per_step = (time.process_time() - started) / len(keys), None
    if trains:
        train(0)
        started = time.process_time()
        steps = sum(map(train, range(len(scenarios)) if fast else range(len(scenarios) // 4, len(scenarios), 8)))
        per_step = (time.process_time() - started) / steps
    return Speed(
        seconds_per_train_step=per_step,
        seconds_per_episode=per_episode,
        bytes_per_episode=len(json.dumps([vars(result) for result in results])) / len(keys),
    )


def throughput(
    runner: StudyRunner, plan: StudyPlan, training: Set[str], evaluating: Set[str], *, again: bool = False
) -> Throughput:
    """Measured once for each of those engines, and kept."""
    study = runner.study
    config = run_config(plan, "E1", 0, "development")
    if not config.own_task:
        maps = min(config.driving.maps_per_stratum, 2)  # each takes time to build
        config = run_config(plan, "E1", 0, "development", {"driving.maps_per_stratum": maps, "clients": _SCENARIOS})
    values = config.as_dict()
    about = [runner.executor.conditions(), *(values[name] for name in ("task", "ppo", "hidden", "driving"))]
    digest, model = journal.sha256(json.dumps(about, sort_keys=True).encode()), starting_model(study, config)
    kept = study.read(THROUGHPUT, Throughput) if study.has(THROUGHPUT) else None
    speeds = dict(kept.engines) if kept and kept.about == digest and not again else {}
    trained = {engine for engine, speed in speeds.items() if speed.seconds_per_train_step}
    if not (due := sorted((training - trained) | (evaluating - speeds.keys()))):
        return Throughput(about=digest, engines=speeds, model_bytes=len(model.blob))
    runner.progress.say(f"Measuring this machine's speed, once: {', '.join(config.build_task(e).engine for e in due)}")
    for engine in due:  # one at a time, so that neither slows the other
        calls = [(config.model_copy(update={"engine": engine}), model, engine in training)]
        speeds[engine] = runner.call("measuring", probe, calls)[0].result
    measured = Throughput(about=digest, engines=speeds, model_bytes=len(model.blob))
    study.write(THROUGHPUT, measured)
    return measured


def episodes_cost(speeds: Throughput, episodes: Mapping[str, int], stored_share: float = _GZIP_RATIO) -> Cost:
    each = ((speeds.engines[engine], count) for engine, count in episodes.items() if count)
    return Cost().plus(*(Cost(n * s.seconds_per_episode, n * s.bytes_per_episode * stored_share) for s, n in each))


def run_cost(speeds: Throughput, config: RunConfig, first_round: int = 0) -> Cost:
    work, rounds, arm = workload(first_round, config), config.rounds - first_round, config.find_arm()
    models = config.client_count if arm.merge.per_client else _MODELS_PER_ROUND[arm.server_ops]
    kept = rounds * (models * speeds.model_bytes + config.client_count * _BYTES_PER_CLIENT_ROW)
    training = work.train_steps * (speeds.engines[config.engine].seconds_per_train_step or 0.0)
    if not isinstance(arm.learner, MethodLearner):  # the probe timed PPO-penalty
        training *= training_step_work(config) / training_step_work(config, PpoPenalty(config.ppo))
    episodes = Counter(work.episodes) + Counter({config.acceptance_engine: release_episodes(first_round, config)})
    return Cost(training, kept).plus(episodes_cost(speeds, episodes, 1.0))
