"""The release test over a Flower app's own episodes."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from numpy.typing import ArrayLike

from fleetgate.aggregate import release
from fleetgate.aggregate.release.comparison import Results
from fleetgate.aggregate.settings import ReleaseSettings
from fleetgate.api.scores import require, vector
from fleetgate.core.errors import InputError
from fleetgate.core.settings import validated

_EVENTS = {"success": "sr", "collision": "cr", "unsafe": "c_ind"}


class Releases:
    """Keeps the model to hand out, which changes only when a round's model passes the release test.

    drive: `(server_round, arrays, episodes)` gives the arrays `success`, `collision`, `unsafe` and `reward`, with a
        value for each number in the range `episodes`. A round and a number pick one fresh episode, drawn at random.
    settings: The `[release]` config keys, but for `enabled`.
    """

    def __init__(self, drive: Callable[[int, ArrayRecord, range], Mapping[str, ArrayLike]], **settings: Any) -> None:
        self._drive, self._rounds = drive, 0
        self._settings = validated(ReleaseSettings, settings | {"enabled": True}, "setting")
        self._released: list[ArrayRecord] = []
        self.round: int = 0  # that made the release; 0 for the initial arrays

    @property
    def arrays(self) -> ArrayRecord:
        """The release."""
        if not self._released:
            raise InputError("there is no release before the run has begun")
        return self._released[-1]

    def _begin(self, arrays: ArrayRecord, rounds: int) -> None:
        if self._released:  # its round numbers would begin again, and with them its episodes
            raise InputError("a Releases serves one run; make another, and start it from this one's `arrays`")
        self._released, self._rounds = [ArrayRecord(dict(arrays))], rounds
        _, needed = release.least_episodes(max(rounds, 1), self._settings)
        if self._settings.max_episodes < needed:
            logging.getLogger("flwr").warning(
                "Hardly any model can be released unless max_episodes is %d or more", needed
            )

    def _test(self, server_round: int, model: ArrayRecord) -> release.Outcome | None:
        if server_round - 1 not in release.tested_rounds(self._rounds, self._settings):  # Flower counts from 1
            return None
        driven: dict[int | None, Results] = {}

        def drive(place: int | None, episodes: int) -> Results:
            before = driven.get(place, {})
            numbers = range(len(before.get("sr", ())), episodes)
            arrays = ArrayRecord(dict(model if place is None else self._released[place]))
            new = _checked(self._drive(server_round, arrays, numbers), len(numbers))
            driven[place] = {name: np.concatenate([before.get(name, []), values]) for name, values in new.items()}
            return driven[place]

        level = release.error_level(self._rounds, self._settings)
        outcome = release.outcome(release.release_test(drive, len(self._released), 1, level, self._settings))
        if outcome == "RELEASE":
            self._released.append(ArrayRecord(dict(model)))
            self.round = server_round
        return outcome


def _checked(given: object, episodes: int) -> Results:
    if not (isinstance(given, Mapping) and {*_EVENTS, "reward"} <= given.keys()):
        raise InputError("drive must return a dict with success, collision, unsafe and reward")
    results = {"reward": vector("drive's reward", given["reward"], episodes)}
    for name, rate in _EVENTS.items():
        results[rate] = vector(f"drive's {name}", given[name], episodes)
        require(f"drive's {name}", results[rate], np.isin(results[rate], (0, 1)), "true or false")
    return results
