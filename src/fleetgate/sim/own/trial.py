"""Trying a user's task before a run: its spaces, what its env reports, and what it does with its seed."""

import hashlib
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim

from fleetgate.core import approval
from fleetgate.core.errors import FleetgateError, InputError
from fleetgate.core.imports import module_files
from fleetgate.core.user_code import located
from fleetgate.sim.own.action_bounds import Bounds, check_finite
from fleetgate.sim.own.definition import GymTask, Scenario
from fleetgate.sim.own.layout import layout_of
from fleetgate.sim.own.loading import load
from fleetgate.sim.own.outline import Layout, Outline, Scenarios, checked
from fleetgate.sim.own.probe import Named, Played, Probe

log = logging.getLogger(__name__)
_SEEDS = 8
_PASS_THE_SEED = "draw every random number from self.np_random, after super().reset(seed=seed)"


def outline(name: str, stored: Mapping[str, Any] | None = None) -> Outline:
    """`stored` is the outline of a run whose models are to be measured. Its `version` is kept."""
    task, scenarios, source_sha256 = load(name)
    values = dict(scenarios) | _spaces(name, task, scenarios)
    values |= {"source_sha256": source_sha256, "version": stored.get("version", 1) if stored else 2}
    values["imports_sha256"] = _imports_sha256(name)
    with running_user_code(name):
        found: Outline = checked(Outline, values)
        if not stored:
            check_finite(Bounds.of(values["layout"]["action"]))
        return found.model_copy(update={"seeding": _seeding(name, Probe(task, found), refuse=not stored)})


def _imports_sha256(name: str) -> str | None:
    """An env is often in a module of its own, and an edit there makes another task."""
    files = module_files(list(map(Path, approval.folders_of(name) or ())), [name.partition(":")[0]])
    sources = (files[path].replace(b"\r\n", b"\n") for path in sorted(files))
    return hashlib.sha256(b"\0".join(sources)).hexdigest() if len(files) > 1 else None


def task_layout(name: str) -> Layout:
    task, scenarios, _ = load(name)
    return Layout(**_spaces(name, task, scenarios)["layout"])


@contextmanager
def running_user_code(name: str) -> Iterator[None]:
    """For a user's code in a command's own process, whose standard output may be carrying JSON."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        raise InputError(f"bad task {name}: {error if isinstance(error, FleetgateError) else located(error)}") from None


def _spaces(name: str, task: GymTask, scenarios: Scenarios) -> dict[str, Any]:
    """The outline's sizes and layout."""
    first_with: dict[tuple[int, int], str] = {}
    layouts = {}
    for suite, entries in scenarios.suites().items():
        for place, entry in enumerate(entries):
            options = repr(entry.options)
            if options not in layouts:
                where, scenario = f"{suite}/{place:02d}", Scenario(entry.difficulty, entry.options)
                with running_user_code(f"{name}, in {where}"), closing(task.env(scenario)) as env:
                    first_with.setdefault((flatdim(env.observation_space), flatdim(env.action_space)), where)
                    layouts[options] = layout_of(env)
    if len(first_with) > 1:
        kinds = [f"{at} has {inputs} inputs and {actions} actions" for (inputs, actions), at in first_with.items()]
        raise InputError(f"bad task {name}: one model must fit every scenario, but {kinds[0]}, and {kinds[1]}")
    observation_size, action_size = next(iter(first_with))
    first, *others = layouts.values()
    layout = first | {"same_in_every_scenario": all(other == first for other in others)}
    return {"observation_size": observation_size, "action_size": action_size, "layout": layout}


def identical_episodes(probe: Probe, scenario: Named) -> list[Played]:
    """Its episodes under several seeds and one run of random actions, if they are all the same. Else none."""
    actions = probe.noise(0) / 2
    # Most envs differ by their first step, and some are slow.
    if probe.play(scenario, 0, actions[:1]).sha256 != probe.play(scenario, 1, actions[:1]).sha256:
        return []
    played = [probe.play(scenario, seed, actions) for seed in range(_SEEDS)]
    return played if len({each.sha256 for each in played}) == 1 else []


def _fixed_generators(played: list[Played]) -> list[str]:
    """Those that gave the same numbers for every seed, if no other followed the seed. A deterministic env has none."""
    return list(played[0].draws) if all(each.draws == played[0].draws for each in played) else []


def _draws_only_a_layout(probe: Probe, scenario: Named, played: Played) -> bool:
    """Whether its draws may be for a fixed layout: none after the first step, and none from Gymnasium's generator."""
    at_first = probe.play(scenario, 0, probe.noise(0)[:1] / 2).draws
    return at_first == played.draws and not any(name.endswith(".np_random") for name in played.draws)


def _seeding(name: str, probe: Probe, refuse: bool) -> str:
    """Whether the env gives the same episode for one seed, and another for another: see `Outline.seeding`."""
    first = probe.scenarios("train")[0]
    played, again = (probe.play(first, 0, _whole_episode(probe.outline)) for _ in range(2))
    if not played.reported_success:
        log.warning(f"warning: a trial episode of {name} was cut off with no info['success'], which counts as false")
    if played.sha256 != again.sha256:
        log.warning(
            f"warning: one seed gave two different episodes of the task {name}, so its runs won't repeat, "
            f"and models are compared on different episodes; {_PASS_THE_SEED}"
        )
        return "unrepeatable"

    tried = [(scenario, identical_episodes(probe, scenario)) for scenario in (first, *probe.scenarios("accept"))]
    same = [(scenario, episodes) for scenario, episodes in tried if episodes]
    for scenario, episodes in same:
        fixed = _fixed_generators(episodes)
        if fixed and not _draws_only_a_layout(probe, scenario, episodes[0]):
            cause = (
                f"the env ignores its seed: in {scenario[0]}, {fixed[0]} gave the same random numbers for every seed, "
                f"so all episodes are copies of one; {_PASS_THE_SEED}"
            )
            if refuse:
                raise InputError(cause)
            log.warning(f"warning: in the task {name}, {cause}")
            return "copies"
    for (where, _), episodes in same:
        fixed = _fixed_generators(episodes)
        # One that draws from a seeded generator may just have met no rare event.
        if fixed or not episodes[0].draws:
            generator = f", and {fixed[0]} the same random numbers" if fixed else ""
            log.warning(
                f"warning: in {where} of the task {name}, every seed gave the same episode{generator}. Either the env "
                f"is deterministic there, or it ignores its seed and its rates mislead; if so, {_PASS_THE_SEED}"
            )
            break
    return "copies" if same else "follows"


def _whole_episode(found: Outline) -> Iterator[Any]:
    random = np.random.default_rng(0)
    return (random.uniform(-1, 1, found.action_size) for _ in range(found.horizon))
