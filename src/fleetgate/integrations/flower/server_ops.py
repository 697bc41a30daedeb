"""ServerOps over a Flower app's own episodes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from numpy.typing import ArrayLike

from fleetgate.aggregate.acceptance import Decision, Rollouts, ServerStep
from fleetgate.aggregate.acceptance.finetuning import FineTuning
from fleetgate.aggregate.acceptance.pass_test import PassTest
from fleetgate.aggregate.check import CheckError
from fleetgate.aggregate.check.finite import Finite
from fleetgate.aggregate.settings import AcceptanceSettings
from fleetgate.api.scores import require, vector
from fleetgate.core.errors import InputError, unknown
from fleetgate.core.settings import validated
from fleetgate.integrations.flower.replies import as_numpy, check_like

_KEYS = ("confidence", "reward_margin", "eps_c", "hard_factor")


class ServerOps:
    """Publishes a model only if it passes against the previous one: ACCEPT, FALLBACK or REVERT.

    roll_out: `(server_round, arrays)` gives the arrays `reward`, `unsafe` and `hard`, with a value for each episode.
        Within a round, every call must play the same episodes in the same order.
    r_scale: The size of a typical return. The margin on reward is a share of it.
    finetune: `(server_round, arrays)` gives a fine-tuned model, which is published if it passes too.
    settings: The `[acceptance]` config keys confidence, reward_margin, eps_c and hard_factor.
    """

    def __init__(
        self,
        roll_out: Callable[[int, ArrayRecord], Mapping[str, ArrayLike]],
        *,
        r_scale: float,
        finetune: Callable[[int, ArrayRecord], ArrayRecord] | None = None,
        **settings: Any,
    ) -> None:
        if strange := [name for name in settings if name not in _KEYS]:
            raise unknown("setting", strange[0], _KEYS)
        self._roll_out, self._finetune, self._r_scale = roll_out, finetune, float(r_scale)
        acceptance = validated(AcceptanceSettings, settings | {"r_scale": self._r_scale}, "setting")
        self._steps: list[ServerStep] = [PassTest(acceptance)]
        if finetune:
            self._steps.append(FineTuning(acceptance=acceptance))

    def _decide(self, server_round: int, decision: Decision[ArrayRecord]) -> Decision[ArrayRecord]:
        evaluation = _AppEvaluation(server_round, self._r_scale, self._roll_out, self._finetune)
        for step in self._steps:
            decision = step(decision, evaluation, {})
        return decision


@dataclass
class _AppEvaluation:
    """The server steps' `Evaluation`, by the app's own functions."""

    server_round: int
    r_scale: float
    app_roll_out: Callable[[int, ArrayRecord], Mapping[str, ArrayLike]]
    app_finetune: Callable[[int, ArrayRecord], ArrayRecord] | None
    first: Rollouts | None = None

    def roll_out(self, purpose: str, model: ArrayRecord) -> Rollouts:
        rollouts = _checked(self.app_roll_out(self.server_round, _copied(model)))
        self.first = self.first or rollouts
        if not np.array_equal(rollouts.hard, self.first.hard):
            raise InputError(f"roll_out gave {purpose} other episodes than the previous model; the test pairs them")
        return rollouts

    def sham(self, purpose: str, model: ArrayRecord) -> None:
        """An app has no other arm whose budget it must match."""

    def finetune(self, purpose: str, model: ArrayRecord) -> ArrayRecord | None:
        assert self.app_finetune
        tuned, before = self.app_finetune(self.server_round, _copied(model)), as_numpy(model)
        try:
            arrays = check_like(tuned, before)
        except InputError as error:
            raise InputError(f"what finetune returned does not fit the model: {error}") from None
        try:
            Finite().check(arrays, before)
        except CheckError:
            return None
        return tuned


def _checked(given: object) -> Rollouts:
    if not (isinstance(given, Mapping) and {"reward", "unsafe", "hard"} <= given.keys()):
        raise InputError("roll_out must return a dict with reward, unsafe and hard")
    rewards = vector("roll_out's reward", given["reward"])
    flags = {name: vector(f"roll_out's {name}", given[name], len(rewards)) for name in ("unsafe", "hard")}
    for name, values in flags.items():
        require(f"roll_out's {name}", values, np.isin(values, (0, 1)), "true or false")
    if flags["hard"].sum() < 2:
        raise InputError("roll_out must mark 2 episodes or more as hard")
    return Rollouts(rewards, flags["unsafe"], flags["hard"] > 0)


def _copied(model: ArrayRecord) -> ArrayRecord:
    """A function that changes its argument must not change a candidate."""
    return ArrayRecord(dict(model))
