"""Trying a user's task before a run: its sizes, what its env reports, and whether an episode repeats."""

import logging
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout

import numpy as np
from gymnasium.spaces import flatdim

from fleetgate.errors import FleetgateError, InputError
from fleetgate.sim.own.definition import GymTask, Scenario
from fleetgate.sim.own.episode import GymEpisode
from fleetgate.sim.own.loading import load
from fleetgate.sim.own.outline import Outline, Scenarios, checked
from fleetgate.user_code import located

log = logging.getLogger(__name__)


def outline(name: str) -> Outline:
    task, scenarios, source_sha256 = load(name)
    observation_size, action_size = _sizes(name, task, scenarios)
    with trying(name):
        sizes = {"observation_size": observation_size, "action_size": action_size, "source_sha256": source_sha256}
        found: Outline = checked(Outline, dict(scenarios) | sizes)
        (steps, reported_success), (again, _) = _random_episode(task, found), _random_episode(task, found)
    if steps != again:
        log.warning(f"warning: one seed gave two different episodes of the task {name}, so its runs won't repeat")
    if not reported_success:
        log.warning(f"warning: a trial episode of {name} was cut off with no info['success'], which counts as false")
    return found


@contextmanager
def trying(name: str) -> Iterator[None]:
    """For a user's code in a command's own process, whose standard output may be carrying JSON."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        raise InputError(f"bad task {name}: {error if isinstance(error, FleetgateError) else located(error)}") from None


def _sizes(name: str, task: GymTask, scenarios: Scenarios) -> tuple[int, int]:
    first_with: dict[tuple[int, int], str] = {}
    tried = set()
    for suite, entries in scenarios.suites().items():
        for place, entry in enumerate(entries):
            if (options := repr(entry.options)) not in tried:
                tried.add(options)
                where, scenario = f"{suite}/{place:02d}", Scenario(entry.difficulty, entry.options)
                with trying(f"{name}, in {where}"), closing(task.env(scenario)) as env:
                    first_with.setdefault((flatdim(env.observation_space), flatdim(env.action_space)), where)
    if len(first_with) > 1:
        kinds = [f"{at} has {inputs} inputs and {actions} actions" for (inputs, actions), at in first_with.items()]
        raise InputError(f"bad task {name}: one model must fit every scenario, but {kinds[0]}, and {kinds[1]}")
    return next(iter(first_with))


def _random_episode(task: GymTask, found: Outline) -> tuple[list[object], bool]:
    """Its steps, and whether it left no doubt that the env reports success."""
    first, random = found.clients[0], np.random.default_rng(0)
    episode = GymEpisode(task.env(Scenario(first.difficulty, first.options)), 0, found.collisions, "train/00")
    steps: list[object] = [hash(episode.observation.tobytes())]
    while True:
        observation, *rest = step = episode.step(random.uniform(-1, 1, found.action_size))
        steps.append((hash(observation.tobytes()), *rest))
        if step.outcome:
            return steps, episode.reported_success or step.outcome == "collision"
