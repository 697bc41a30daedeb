"""What the method says of each arm, and whom it calls on in each round. One that is not here cannot be audited."""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping
from statistics import fmean, pstdev
from typing import Any, Literal, NamedTuple

from fleetgate.core.errors import InputError
from fleetgate.store.records import Row

Merge = Literal["averaged", "normalised", "distilled", "none", "momentum", "optimised", "personal", "own"]
_BUILT_IN_MERGES: dict[tuple[str, str], Merge] = {
    ("mean", "none"): "averaged",
    ("mean", "momentum"): "momentum",
    ("mean", "fedavgm"): "optimised",
    ("mean", "fedadam"): "optimised",
}
KNOBS = ("bias", "ou", "shock", "traffic", "geometry", "vru")


class Arm(NamedTuple):
    rule: Literal["sgda", "fedavg", "own"]
    gated: bool = True
    relative: bool = True  # whether the score is on residuals from the curves, or on the bounds themselves
    server_ops: bool = True
    success_only: bool = False  # whether the score leaves out collisions and violations
    difficulty: int = 0  # how often D is added to the score
    tests_decide: bool = True
    finetunes: bool = True
    merge: Merge = "averaged"
    # Everyone; half by lot, after the first rounds; the least used half, by distance or by lot; or client 0 for all.
    calls: Literal["all", "drawn", "nearest", "rotating", "first"] = "all"


ARMS = {
    "fleet": Arm("sgda", server_ops=False, difficulty=+1, merge="momentum"),
    "fleet-fedavg": Arm("fedavg", gated=False, server_ops=False, merge="momentum"),
    "fleet-centralised": Arm("fedavg", gated=False, server_ops=False, calls="first"),
    "fleet-local": Arm("fedavg", gated=False, server_ops=False, merge="none"),
    "fleet-heads": Arm("sgda", server_ops=False, difficulty=+1, merge="personal"),
    "fleet-dswpa": Arm("sgda", server_ops=False, difficulty=+1, merge="personal"),
    "fedavgm": Arm("fedavg", gated=False, server_ops=False, merge="optimised"),
    "fedadam": Arm("fedavg", gated=False, server_ops=False, merge="optimised"),
    "scaffold": Arm("fedavg", gated=False, server_ops=False),
    "pid-lagrangian": Arm("fedavg", gated=False, server_ops=False),
    "E1": Arm("fedavg", gated=False, server_ops=False),
    "E2": Arm("fedavg", gated=False, server_ops=False),
    "E1p": Arm("fedavg", gated=False),
    "E2p": Arm("fedavg", gated=False),
    "E3": Arm("fedavg", gated=False, server_ops=False),
    "E4": Arm("fedavg", gated=False, server_ops=False, merge="normalised"),
    "E5": Arm("sgda"),
    "E6": Arm("sgda"),
    "E7": Arm("sgda", finetunes=False),
    "E8": Arm("sgda", gated=False),
    "E9p-N": Arm("sgda", relative=False),
    "E9p-P": Arm("sgda", relative=False, difficulty=-1),
    "E9p-I": Arm("sgda", relative=False, difficulty=+1),
    "E10": Arm("sgda", gated=False, relative=False, success_only=True),
    "E11": Arm("sgda", tests_decide=False),
    "E12": Arm("sgda", merge="distilled"),
    "E13": Arm("sgda", calls="drawn"),
    "R1": Arm("fedavg", gated=False, server_ops=False, merge="none"),
    "R2": Arm("fedavg", gated=False, server_ops=False, calls="first"),
    "R4": Arm("fedavg", gated=False, calls="nearest"),
    "R4-random": Arm("fedavg", gated=False, calls="rotating"),
}


def _own_arm(keys: Mapping[str, Any]) -> Arm:
    arm = {"sgda": Arm("sgda"), "fedavg": Arm("fedavg", gated=False)}.get(keys["rule"], Arm("own"))
    merge = _BUILT_IN_MERGES.get((keys.get("merge", "mean"), keys.get("optimiser", "none")), "own")
    merge = "personal" if keys.get("merge") in ("heads", "dswpa") else merge
    return arm._replace(server_ops=keys["server_ops"], merge=merge)


def find_arm(name: str, own: Mapping[str, Any]) -> Arm:
    if name in own:
        return _own_arm(own[name])
    if name not in ARMS:
        raise InputError(f"the audit does not know the arm {name!r:.60}; it knows {', '.join(ARMS)} and your own")
    return ARMS[name]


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
