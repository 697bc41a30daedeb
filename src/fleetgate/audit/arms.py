"""What the method says of each arm. One that is not here cannot be audited."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from fleetgate.errors import InputError


class Arm(NamedTuple):
    rule: Literal["sgda", "fedavg", "own"]
    gated: bool = True
    relative: bool = True  # whether the score is on residuals from the curves, or on the bounds themselves
    server_ops: bool = True


ARMS = {
    "E1": Arm("fedavg", gated=False, server_ops=False),
    "E2": Arm("fedavg", gated=False, server_ops=False),
    "E1p": Arm("fedavg", gated=False),
    "E2p": Arm("fedavg", gated=False),
    "E5": Arm("sgda"),
    "E6": Arm("sgda"),
    "E8": Arm("sgda", gated=False),
    "E9p-N": Arm("sgda", relative=False),
}


def find_arm(name: str, own: Mapping[str, Any]) -> Arm:
    if name in own:
        return Arm("own", server_ops=own[name]["server_ops"])
    if name not in ARMS:
        raise InputError(f"the audit does not know the arm {name!r:.60}; it knows {', '.join(ARMS)} and your own")
    return ARMS[name]
