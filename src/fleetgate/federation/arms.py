"""An arm is data: a learner, a weighting rule, and whether the server tests and fine-tunes."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pydantic import Field

from fleetgate.aggregate.weights import FedAvg, Sgda
from fleetgate.errors import unknown
from fleetgate.learn.settings import Learner
from fleetgate.settings import Settings, key

NAME_PATTERN = r"^[A-Za-z][A-Za-z0-9_-]{0,39}$"


class Arm(NamedTuple):
    alias: str
    learner: Learner
    rule: Sgda | FedAvg | str  # a string is a user's `module:function`
    server_ops: bool = True


ARMS = {
    "E1": Arm("fedavg-ppo", "ppo-penalty", FedAvg(), server_ops=False),
    "E2": Arm("fedavg-lag", "lppo-lag", FedAvg(), server_ops=False),
    "E1p": Arm("fedavg-ppo-ops", "ppo-penalty", FedAvg()),
    "E2p": Arm("fedavg-lag-ops", "lppo-lag", FedAvg()),
    "E5": Arm("sgda-ppo", "ppo-penalty", Sgda()),
    "E6": Arm("sgda-lag", "lppo-lag", Sgda()),
    "E8": Arm("no-gate", "lppo-lag", Sgda(gated=False)),
    "E9p-N": Arm("no-difficulty", "lppo-lag", Sgda(score="absolute")),
}


class OwnArm(Settings):
    rule: str = Field(description="The weighting rule, as module:function")
    learner: Learner = key("lppo-lag", "The clients' learner")
    server_ops: bool = key(True, "Whether the server tests and fine-tunes")


def _builtin_id(name: str) -> str | None:
    spelt = re.sub("['\N{PRIME}\N{RIGHT SINGLE QUOTATION MARK}]", "p", name.strip().lower())
    return next((arm_id for arm_id, arm in ARMS.items() if spelt in (arm_id.lower(), arm.alias)), None)


def is_reserved(name: str) -> bool:
    """Ids such as E7 or R4-random belong to the method, whether or not they are built in."""
    return _builtin_id(name) is not None or re.fullmatch(r"(?i)[ER]\d+p?(-.*)?", name) is not None


def arm_id(name: str, own: Mapping[str, object]) -> str:
    """The stable id of an arm, from its id in any letter case, with p or a prime, or from its alias."""
    found = name if name in own else _builtin_id(name)
    if found is None:
        raise unknown("arm", name, [*ARMS, *(arm.alias for arm in ARMS.values()), *own])
    return found


def find_arm(name: str, own: Mapping[str, OwnArm]) -> Arm:
    if name in own:
        return Arm(name, own[name].learner, own[name].rule, own[name].server_ops)
    return ARMS[name]
