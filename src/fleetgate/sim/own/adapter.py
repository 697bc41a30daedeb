"""Any Gymnasium env as a policy meets it: flat float32 observations, and a row of actions from -1 to 1."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from fleetgate.errors import InputError

Env = gymnasium.Env[Any, Any]
Row = NDArray[Any]


class _Decoder(NamedTuple):
    size: int
    decode: Callable[[Row], Any]


def _joined(parts: Sequence[spaces.Space[Any]], build: Callable[[list[Any]], Any]) -> _Decoder:
    decoders = [_decoder(part) for part in parts]
    ends = np.cumsum([each.size for each in decoders])[:-1]

    def decode(action: Row) -> Any:
        return build([each.decode(own) for each, own in zip(decoders, np.split(action, ends), strict=True)])

    return _Decoder(sum(each.size for each in decoders), decode)


def _rescaled(space: spaces.Box) -> _Decoder:
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)

    def decode(action: Row) -> Row:
        wanted = np.clip((high + low) / 2 + action.reshape(space.shape) * (high - low) / 2, low, high)
        return np.asarray(wanted if np.issubdtype(space.dtype, np.floating) else wanted.round(), space.dtype)

    return _Decoder(low.size, decode)


def _decoder(space: spaces.Space[Any]) -> _Decoder:
    match space:
        case spaces.Box() if space.is_bounded():
            return _rescaled(space)
        case spaces.Discrete():
            return _Decoder(int(space.n), lambda action: int(space.start + np.argmax(action)))
        case spaces.MultiBinary():
            return _Decoder(spaces.flatdim(space), lambda action: (action > 0).astype(np.int8).reshape(space.shape))
        case spaces.MultiDiscrete():
            parts = [
                spaces.Discrete(n, start=start) for n, start in zip(space.nvec.flat, space.start.flat, strict=True)
            ]
            return _joined(parts, lambda chosen: np.array(chosen, space.dtype).reshape(space.shape))
        case spaces.Tuple():
            return _joined(space.spaces, tuple)
        case spaces.Dict():
            return _joined(list(space.values()), lambda chosen: dict(zip(space.keys(), chosen, strict=True)))
    raise InputError(f"actions must have a fixed size and finite bounds, unlike {space!s:.100}")


def _returned(method: str, value: Any, *names: str) -> tuple[Any, ...]:
    if not (isinstance(value, tuple | list) and len(value) == len(names) and isinstance(value[-1], dict)):
        gave = f"{len(value)} values" if isinstance(value, tuple) else type(value).__name__
        raise InputError(f"the env's {method} must return ({', '.join(names)}) with a dict as info, and gave {gave}")
    return tuple(value)


class Adapter(gymnasium.Wrapper[Row, Row, Any, Any]):
    def __init__(self, env: Env) -> None:
        super().__init__(env)
        if not env.observation_space.is_np_flattenable:
            raise InputError(f"observations must have a fixed size, and {env.observation_space!s:.100} has none")
        flat = spaces.flatten_space(env.observation_space)
        assert isinstance(flat, spaces.Box)
        with np.errstate(over="ignore"):  # a bound past float32's range becomes none
            self.observation_space = spaces.Box(flat.low.astype(np.float32), flat.high.astype(np.float32))
        size, self._decode = _decoder(env.action_space)
        self.action_space = spaces.Box(-1, 1, (size,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Row, dict[str, Any]]:
        observation, info = _returned("reset", self.env.reset(seed=seed, options=options), "observation", "info")
        return self._flat(observation), info

    def step(self, action: Row) -> tuple[Row, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(self._decode(np.clip(action, -1, 1)))
        names = ("observation", "reward", "terminated", "truncated", "info")
        observation, reward, terminated, truncated, info = _returned("step", result, *names)
        return self._flat(observation), reward, terminated, truncated, info

    def _flat(self, observation: Any) -> Row:
        space = self.env.observation_space
        try:
            flat = np.array(spaces.flatten(space, observation), np.float32).reshape(self.observation_space.shape or ())
        except (LookupError, TypeError, ValueError):
            raise InputError(f"the env gave {observation!r:.80}, but its observation_space is {space!s:.100}") from None
        if not np.isfinite(flat).all():
            raise InputError("an observation of the env holds NaN or infinity")
        return flat
