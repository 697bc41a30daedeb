"""The random generators that a user's env can draw from: its own and its wrappers', and the two global ones."""

import random
from typing import Any

import numpy as np

from fleetgate.sim.own.adapter import Env, layers

# A Mersenne Twister stands at the end of its words after seeding, and seldom at any other time.
_JUST_SEEDED = 624


def seed_global_generators(seed: int) -> None:
    """So that an env which draws from them follows its seed too."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002


def _state(generator: Any) -> str | None:
    """None for one that has given no number since it was seeded, and for anything that is no generator."""
    if isinstance(generator, np.random.Generator):
        bits: Any = generator.bit_generator
        state, unused = repr(bits.state), repr(type(bits)(bits.seed_seq).state)
        return None if state == unused else state
    if generator is np.random or isinstance(generator, np.random.RandomState):
        words = generator.get_state(legacy=False)["state"]
        return None if words.get("pos") == _JUST_SEEDED else repr(words)
    if generator is random or type(generator) is random.Random:
        words = generator.getstate()[1]
        return None if words[-1] == _JUST_SEEDED else repr(words)
    return None


def generator_states(env: Env) -> dict[str, str]:
    held: dict[str, Any] = {"random": random, "numpy.random": np.random}
    for layer in layers(env):
        held |= {f"{type(layer).__name__}.{name.lstrip('_')}": value for name, value in vars(layer).items()}
    states = {name: _state(value) for name, value in held.items()}
    return {name: state for name, state in states.items() if state}


def drawn_from(env: Env, before: dict[str, str]) -> dict[str, str]:
    """The states of those that have given numbers since `before`."""
    return {name: state for name, state in generator_states(env).items() if state != before.get(name)}
