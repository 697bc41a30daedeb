"""Where each part of an env's observation and action lies in a policy's flat rows, as JSON."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Space = spaces.Space[Any]
Path = tuple[Any, ...]
Part = dict[str, Any]

OBSERVATION_RULE = (
    "Each part fills `size` columns from `first`. `path` leads to it through the env's dicts and tuples. "
    "Box and MultiBinary: its values in row-major order. "
    "Discrete and MultiDiscrete: for each choice, n columns, with 1 at value - start and 0 elsewhere. "
    "Any other: as gymnasium.spaces.flatten gives it."
)
ACTION_RULE = (
    "Each part is read from `size` columns from `first`, and given its `shape` and `dtype`. "
    "`path` leads to it through the env's dicts and tuples. "
    "Box: `low + (action + 1) / 2 * (high - low)`, rounded unless the dtype is a float. "
    "Discrete and MultiDiscrete: for each choice, start plus the index of the first largest of its n columns. "
    "MultiBinary: 1 where the action is above 0."
)
_KINDS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    """The spaces inside dicts and tuples, each with the keys that lead to it, in Gymnasium's flattening order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(inner, (*path, key))
    else:
        yield path, space


def choices(space: spaces.Discrete[Any] | spaces.MultiDiscrete) -> tuple[Any, Any]:
    """n and start."""
    return (space.n if isinstance(space, spaces.Discrete) else space.nvec), space.start


def _parts(space: Space, *, bounds: bool) -> list[Part]:
    found, first = [], 0
    for path, leaf in leaves(space):
        part: Part = {
            "path": [key if isinstance(key, int) else str(key) for key in path],
            "space": next((kind for kind in _KINDS if isinstance(leaf, kind)), type(leaf)).__name__,
            "first": first,
            "size": int(spaces.flatdim(leaf)),
            "shape": [int(length) for length in leaf.shape or ()],
            "dtype": str(leaf.dtype),
        }
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            n, start = choices(leaf)
            part |= {"n": np.ravel(n).tolist(), "start": np.ravel(start).tolist()}
        if bounds and isinstance(leaf, spaces.Box):
            part |= {"low": leaf.low.ravel().tolist(), "high": leaf.high.ravel().tolist()}
        found.append(part)
        first += part["size"]
    return found


def layout_of(env: gymnasium.Env[Any, Any]) -> dict[str, list[Part]]:
    """Of an env that `GymTask.env` made."""
    observation_space, action_space = env.get_wrapper_attr("own_spaces")
    return {"observation": _parts(observation_space, bounds=False), "action": _parts(action_space, bounds=True)}
