"""The jobs that simulator workers run. Each is a pure function of its arguments."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from fleetgate.aggregate.merge import Teacher
from fleetgate.core import approval
from fleetgate.core.tensors import State, first_non_finite
from fleetgate.core.worker import loading, report_life, report_steps
from fleetgate.faults.backdoor import with_backdoor
from fleetgate.faults.settings import faults_of
from fleetgate.faults.tampering import miscalibrated, reckless, tampered
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import Assignment, Upload
from fleetgate.federation.private_updates import Hiding
from fleetgate.federation.schedule import client_scenarios
from fleetgate.learn.experience import Segment, sample_episode
from fleetgate.learn.own import OwnLearner
from fleetgate.learn.teachers import Distilled
from fleetgate.policy.model import Model, encode_tensors
from fleetgate.sim.episode import EpisodeKey, EpisodeResult, count
from fleetgate.sim.rollout import run_episode


class ClientResult(NamedTuple):
    upload: Upload
    state: State | None  # the learner's, to go on from; None if there is none
    telemetry: dict[str, float]
    description: dict[str, float] | None = None  # of the scenario, if asked for: it may take every map to work out
    diverged: bool = False


def claims_own_scenario(config: RunConfig, client: int) -> bool:
    """A liar does where it may, since only then can it claim a difficulty."""
    may = config.operation.own_scenarios and not config.find_arm().pooled
    return may and "lie" in faults_of(client, config.faults)


def train_and_score(
    config: RunConfig,
    assignment: Assignment,
    model: Model,
    state: State | None = None,
    describe: bool = False,
    approvals: str | None = None,
    secret: str = "",
    first: Model | None = None,
    correction: Model | None = None,
) -> ClientResult:
    """A client's round, from its learner's `state`. `approvals` are the site's, which a worker may predate.

    A `secret` gives it seeds of its own. `first` is the old model, if it has the fault of sending one.
    """
    # Compiled code loads in workers only.
    from fleetgate.learn.local import train_locally

    task, (_, round_, client) = config.build_task(), assignment
    arm, scenario = config.find_arm(), client_scenarios(config)[client]
    names = [each.name for each in task.clients()] if arm.pooled else [scenario.name]
    streams, faults = config.streams._replace(secret=secret), faults_of(client, config.faults)
    seeds, learner = streams.seeds("train", round_, client), arm.learner
    if correction:
        learner = learner.corrected(correction.parameters, config.local_iterations)
    if "reckless" in faults:
        learner, state = reckless(learner, state)
    if isinstance(learner, OwnLearner):
        approval.adopt(approvals)
        learner = learner.loaded_on_site(config.learner_sha256)
    progress = 1.0 if config.parent and config.parent.trained else round_ / config.rounds
    with _on_device(config.fleet.backend, "local training"):
        trained = train_locally(
            task.in_training(progress),
            miscalibrated(model, faults["bad-sensor"], client) if "bad-sensor" in faults else model,
            names,
            seeds,
            learner,
            iterations=config.local_iterations,
            round_=round_,
            rounds=config.rounds,
            state=state,
            on_steps=report_steps,
        )
    sent = model.with_parameters(trained.model.parameters)
    if "backdoor" in faults:
        states = np.concatenate([segment.trace.observations for segment in trained.last_rollout])
        sent = with_backdoor(sent, states, faults["backdoor"])
    sent = tampered(sent, model, first or model, faults, seeds[0]) if faults else sent
    diverged = bool(first_non_finite(sent.parameters))
    kept: State | None = trained.state
    # Under noise a failure would tell of the data. Under masking another client may have spoilt the model unseen.
    if diverged and config.privacy.on:
        sent, kept = model, state
    if config.privacy.noisy:  # so nothing leaves but the update, clipped
        hiding = Hiding(config, model.parameters)
        upload = Upload(assignment, encode_tensors(hiding.after(hiding.update(sent.parameters))), 0, 0, None, 0)
        return ClientResult(upload, kept, {}, diverged=diverged)
    parameters = encode_tensors(sent.parameters)
    if diverged and not config.privacy.on:
        # There is nothing to score. The aggregator refuses this, and decides what follows.
        return ClientResult(Upload(assignment, parameters, 0, 0, None, scenario.difficulty), None, {}, diverged=True)

    score_seeds = streams.seeds("local-score", round_, client, config.scoring.episodes)
    turns = enumerate(score_seeds, round_ * len(score_seeds))
    keys = [EpisodeKey(names[turn % len(names)], seed) for turn, seed in turns]
    results = evaluate(config, sent, keys, config.engine)
    rates = {"sr": 1.0, "cr": 0.0, "v": 0.0} if "lie" in faults else count(results).rates()
    violations = rates["v"] if task.has_violations else None
    difficulty = 1.0 if claims_own_scenario(config, client) else scenario.difficulty
    upload = Upload(assignment, parameters, rates["sr"], rates["cr"], violations, difficulty)
    telemetry = trained.telemetry | {
        "score_steps": sum(result.steps for result in results),
        "score_episodes": len(results),
        "score_first_seed": results[0].seed,
        "score_last_seed": results[-1].seed,
    }
    if secret:
        telemetry = {name: value for name, value in telemetry.items() if not name.endswith("_seed")}
    description = task.describe(EpisodeKey(scenario.name, seeds[0])) if describe and not arm.pooled else None
    return ClientResult(upload, kept, telemetry, description, diverged)


def evaluate(config: RunConfig, model: Model, episodes: Sequence[EpisodeKey], engine: str) -> list[EpisodeResult]:
    from fleetgate.policy.actor import Policy

    task, policy, results = config.build_task(engine), Policy.of(model), []
    for key in episodes:
        results.append(run_episode(task, policy, key, config.penalty))
        report_life()
    return results


def sample(config: RunConfig, model: Model, episode: EpisodeKey) -> tuple[Segment, EpisodeResult]:
    from fleetgate.policy.actor import Policy

    return sample_episode(config.build_task(), Policy.of(model), episode, config.penalty)


def _on_device(device: str, work: str) -> AbstractContextManager[None]:
    """CUDA's libraries alone are larger than a worker's limit, and each kind of work loads more of them."""
    return loading(f"CUDA for {work}") if device == "cuda" else nullcontext()


def check_device(config: RunConfig) -> None:
    with _on_device(config.device, "its check"):
        from fleetgate.learn import torch_networks

        torch_networks.check_device(config.device)


def take_finetune_steps(config: RunConfig, model: Model, episodes: Sequence[Segment], seed: int) -> Model:
    from fleetgate.learn.finetune import finetune

    with _on_device(config.device, "fine-tuning"):
        return finetune(model, episodes, seed, config.finetune, config.ppo, config.penalty, config.device)


def take_distill_steps(
    config: RunConfig, model: Model, teachers: Sequence[Teacher], episodes: Sequence[Segment], seed: int
) -> Distilled:
    states = np.concatenate([trace.observations[: len(trace.actions)] for trace, *_ in episodes])
    with _on_device(config.device, "distillation"):
        from fleetgate.learn.distillation import distill

        return distill(model, teachers, states, seed, config.distill, config.ppo.train_sigma, config.device)
