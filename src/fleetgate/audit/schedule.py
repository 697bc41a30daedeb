"""Whom the arm calls on in each round, drawn again from the config and the manifest."""

import hashlib
import math
from collections import Counter
from statistics import fmean, pstdev

from fleetgate.store.records import Row

KNOBS = ("bias", "ou", "shock", "traffic", "geometry", "vru")


def _distances(clients: list[Row]) -> list[float]:
    """From the mean of the standardised knobs, at 8 decimals. A task without knobs has D alone."""
    rows = [[each["definition"][knob] for knob in KNOBS] if "definition" in each else [each["d"]] for each in clients]
    spreads = [(fmean(column), pstdev(column)) for column in zip(*rows, strict=True)]
    scores = ([(x - mean) / sd for x, (mean, sd) in zip(row, spreads, strict=True) if sd] for row in rows)
    return [round(math.hypot(*row), 8) for row in scores]


class Schedule:
    def __init__(self, calls: str, config: Row, clients: list[Row]) -> None:
        self._calls, self._config, self._everyone = calls, config, list(range(len(clients)))
        self._distances = _distances(clients) if calls == "nearest" else [0.0] * len(clients)
        self._rounds: list[list[int]] = []
        self._uses = Counter[int]()
        self.tied = calls == "nearest" and min(self._distances) == max(self._distances)

    def called(self, round_: int) -> list[int]:
        if self._calls == "all" or (self._calls == "drawn" and round_ < self._config["participation"]["full_rounds"]):
            return self._everyone
        if self._calls == "first":
            return [0]
        if self._calls == "drawn":
            return self._half(round_)
        while len(self._rounds) <= round_:
            self._rounds.append(self._half(len(self._rounds)))
            self._uses.update(self._rounds[-1])
        return self._rounds[round_]

    def _half(self, round_: int) -> list[int]:
        def rank(client: int) -> tuple[int, float, str]:
            ticket = f"{self._config['namespace']}/schedule/{self._config['seed']}/{round_}/{client}"
            return self._uses[client], self._distances[client], hashlib.sha256(ticket.encode()).hexdigest()

        return sorted(sorted(self._everyone, key=rank)[: math.ceil(len(self._everyone) / 2)])
