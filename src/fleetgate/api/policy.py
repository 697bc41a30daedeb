"""A trained policy, for use from Python."""

import os
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fleetgate.core.errors import InputError
from fleetgate.policy.model import Model, read_model
from fleetgate.sim.driving.shipped import SHIPPED_MODELS
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.interface import RunStore
from fleetgate.store.releases import chosen_round, models_of


class Policy:
    """A model's mean action, clipped to [-1, 1], with the very bits that a run's episodes had.

    `load_policy` makes one. It serves one thread at a time. One with `history_steps` remembers its calls, so it
    drives one car, and needs `reset` before each episode.

    It has `task`, `sha256`, `round`, `observation_size` and `action_size`.
    """

    def __init__(self, model: Model, round_: int | None = None) -> None:
        from fleetgate.policy import actor  # which loads Numba

        self._compiled = actor.Policy.of(model)
        self.task: str = model.task
        self.sha256: str = model.sha256
        self.round: int | None = round_  # that made it; None for a model file, or a run's starting model
        self.observation_size: int = model.network.observation_size
        self.action_size: int = model.network.action_size
        self.history_steps: int = model.network.history or 0
        self._history = np.zeros(model.network.history_size, np.float32)

    def reset(self) -> None:
        """Forget the history, if it has one."""
        self._history[:] = 0

    def __call__(self, observation: ArrayLike) -> NDArray[np.float32]:
        """The action for one raw observation, or one for each in a batch."""
        try:
            observations = np.asarray(observation, np.float32)
        except (TypeError, ValueError):
            hint = "; `reset` returns the observation and an info" if isinstance(observation, tuple) else ""
            raise InputError(f"an observation must be an array of numbers{hint}") from None
        if observations.shape[-1:] != (self.observation_size,):
            raise InputError(f"the model takes {self.observation_size} values, not shape {observations.shape}")
        if not np.isfinite(observations).all():
            raise InputError("the observation holds NaN or infinity")
        if self.history_steps and observations.size != self.observation_size:
            raise InputError("this model has a history, so it takes one observation at a time; load one for each car")
        actions = list(map(self._act, observations.reshape(-1, self.observation_size)))
        return np.array(actions, np.float32).clip(-1, 1).reshape(*observations.shape[:-1], self.action_size)

    def _act(self, observation: NDArray[np.float32]) -> NDArray[np.float32]:
        seen = np.concatenate([observation, self._history])
        action = self._compiled.act(seen)
        self._compiled.remember(seen, action, self._history)
        return action

    def __repr__(self) -> str:
        made = "" if self.round is None else f" of round {self.round}"
        return f"<Policy {self.sha256[:12]}{made} for {self.task}: {self.observation_size} -> {self.action_size}>"


def load_policy(source: str | os.PathLike[str], *, round: int | None = None, client: int | None = None) -> Policy:
    """From a run's folder, a .safetensors model, or the name of a shipped one: "pretrained" or "theta_0".

    Of a run it takes the release, or the working model of `round`. `client` picks what that client is handed,
    in an arm with personal or separate models.
    """
    # Only a string is a name, since Path("./pretrained") drops its dot.
    path = SHIPPED_MODELS[source] if isinstance(source, str) and source in SHIPPED_MODELS else Path(source).expanduser()
    if not (path.is_file() or path.suffix == ".safetensors"):
        return policy_of(EmbeddedStore(path), round, client)
    if (round, client) != (None, None):
        raise InputError(f"`round` and `client` go with a run's folder, and {source} is a model")
    return Policy(read_model(path))


def policy_of(store: RunStore, round_: int | None, client: int | None) -> Policy:
    if client is None:
        chosen = chosen_round(store, round_)
    else:
        from fleetgate.federation import personal_report

        chosen, client = personal_report.chosen(store, round_, client)
    model, *others = models_of(store, chosen, client)
    if chosen is None and store.rounds_done():
        warnings.warn(
            f"{store.name} released nothing, so this is its starting model; `round` picks a working model", stacklevel=3
        )
    if others:
        raise InputError(f"{store.name} has a model for each of its {1 + len(others)} clients; pick one with `client`")
    return Policy(model, chosen)
