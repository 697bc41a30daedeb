"""Evaluation: whole episodes under a model's mean action."""

from collections.abc import Sequence

from fleetgate.sim.episode import Episode, EpisodeKey, EpisodeResult, Penalty, Step
from fleetgate.sim.model import Model
from fleetgate.sim.task import Task


def summarise(key: EpisodeKey, episode: Episode, steps: Sequence[Step], penalty: Penalty) -> EpisodeResult:
    outcome = steps[-1].outcome
    assert outcome is not None, "the episode has not ended"
    return EpisodeResult(
        scenario=key.scenario,
        seed=key.seed,
        outcome=outcome,
        proximity=any(step.proximity for step in steps),
        reward=sum(penalty.reward(step) for step in steps),
        steps=len(steps),
        measures=episode.measures(),
    )


def run_episode(task: Task, model: Model, key: EpisodeKey, penalty: Penalty) -> EpisodeResult:
    episode = task.start(key)
    steps: list[Step] = []
    while not steps or steps[-1].outcome is None:
        steps.append(episode.step(model.mean_action(episode.observation)))
    return summarise(key, episode, steps, penalty)
