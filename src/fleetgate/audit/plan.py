"""What a run set out to do: its settings from the header, and its scenarios from the manifest."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fleetgate.audit.arms import Arm, Schedule, find_arm
from fleetgate.core.arrays import Vector
from fleetgate.core.errors import FleetgateError, InputError, StorageError
from fleetgate.store.columns import COST_EPISODES
from fleetgate.store.interface import RunStore
from fleetgate.store.records import Row, RunHeader, decode
from fleetgate.store.verdicts import MANIFEST

Columns = dict[str, Vector]  # one value a client, under the records' names

COMPONENTS = ("dist", "traf", "geo", "sem")


class Channel(NamedTuple):
    """One of the three rates, by its names in the records."""

    letter: str
    events: str
    rate: str
    bound: str
    side: int  # of its bound, which is also the way that it should go as D rises


SUCCESS = Channel("s", "successes", "sr", "sr_lower", -1)
COLLISION = Channel("c", "collisions", "cr", "cr_upper", +1)
VIOLATION = Channel("v", "violations", "v", "v_upper", +1)
_TASKS = {"driving": (SUCCESS, COLLISION, VIOLATION), "jump": (SUCCESS, COLLISION)}


class Sgda(NamedTuple):
    alpha: float
    k_cap: float
    g_min: float
    lambda_: float
    mu: float
    beta_min: float
    beta_max: float
    t_beta: float
    entropy_floor: float


class Scenarios(NamedTuple):
    names: list[str]
    d: Vector
    phi: Vector | None  # a row for each scenario; None in a task without components


@dataclass(frozen=True)
class Plan:
    header: RunHeader
    arm: Arm
    channels: Sequence[Channel]
    sgda: Sgda
    clients: Scenarios
    fit: Scenarios
    accept: Scenarios
    schedule: Schedule
    distill: Scenarios | None  # in the arm that distils

    @property
    def config(self) -> Row:
        return self.header.config

    @property
    def generic_cost(self) -> bool:
        """Whether CR is the share of episodes with any cost."""
        return "own_task" in self.config and VIOLATION not in self.channels

    @property
    def noisy(self) -> bool:
        return _is_noisy(self.config)

    @property
    def masked(self) -> bool:
        return bool(self.config.get("privacy", {}).get("secure_aggregation"))

    @property
    def defended(self) -> bool:
        alone = self.arm.calls == "first" or self.arm.merge == "none"
        return bool(self.config.get("defence", {}).get("enabled")) and not (alone or self.noisy)

    @property
    def caps_weights(self) -> bool:
        return self.defended or (self.masked and not self.noisy) or self.robust_merge.endswith("median")

    @property
    def trims_fallback(self) -> bool:
        return self.arm.server_ops and bool(self.defended or self.robust_merge)

    @property
    def robust_merge(self) -> str:
        """Empty if there is none."""
        return str(self.config.get("defence", {}).get("merge", "arm")).removeprefix("arm")

    def tolerated(self, clients: int) -> int:
        stated = self.config.get("defence", {}).get("tolerated", "auto")
        return int(-(-clients // 3) - 1 if stated == "auto" else min(stated, -(-clients // 2) - 1))

    @property
    def freezes_noise(self) -> bool:
        """Whether `log_std` is no part of what the clients train."""
        name = self.config["arm"]
        learner = self.config["arms"][name]["learner"] if name in self.config["arms"] else name
        return not (learner.startswith("fleet") or ":" in learner or self.config["ppo"]["train_sigma"])

    def events(self, channel: Channel) -> str:
        """The column with this channel's count."""
        return COST_EPISODES if self.generic_cost and channel == COLLISION else channel.events

    def factor(self, channel: Channel) -> float:
        """What the score multiplies this channel by."""
        return {SUCCESS: 1.0, COLLISION: -self.sgda.lambda_, VIOLATION: -self.sgda.mu}[channel]

    def refits(self, round_: int) -> bool:
        every = self.config["curves"]["refit_every"]
        return round_ == 0 or (every != "never" and self.arm.merge != "none" and round_ % every == 0)


def _is_noisy(config: Row) -> bool:
    return bool(config.get("privacy", {}).get("epsilon", "off") != "off")


class ShapeError(ValueError):
    """Why records cannot be what they claim to be, in words for people."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Records may hold anything. Whatever their shape breaks is damage to `what`, and no traceback."""
    try:
        with np.errstate(all="ignore"):
            yield
    except FleetgateError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        # Python's own words for the rest would tell a reader nothing.
        cause: object = (
            error if isinstance(error, ShapeError) else "a value in it is not of the kind that belongs there"
        )
        cause = f"it lacks {error}" if isinstance(error, KeyError) else cause
        raise StorageError(f"{what} is damaged: {cause!s:.200}") from None


def _scenarios(entries: Sequence[Row]) -> Scenarios:
    phi = [[entry["phi"][f"d_{name}"] for name in COMPONENTS] for entry in entries] if "phi" in entries[0] else None
    d = np.array([entry["d"] for entry in entries], float)
    return Scenarios([entry["name"] for entry in entries], d, None if phi is None else np.array(phi, float))


def planned_rounds(store: RunStore) -> int:
    """0 if the config does not say."""
    rounds = store.header.config.get("rounds") if isinstance(store.header.config, dict) else None
    return rounds if type(rounds) is int else 0


def read_manifest(store: RunStore, *, check: bool = True) -> Row:
    return decode(store.get_document(MANIFEST), f"{MANIFEST} of {store.name}", check=check)


def read_plan(store: RunStore, *, check: bool = True) -> Plan:
    config = store.header.config
    with reading(f"the config of {store.name}"):
        arm = find_arm(config["arm"], config["arms"])
        if _is_noisy(config):
            arm = arm._replace(rule="fedavg", gated=False)
        channels = _TASKS.get(config["task"])
        if own := config.get("own_task"):
            channels = (SUCCESS, COLLISION, VIOLATION) if own["collisions"] else (SUCCESS, COLLISION)
        if not channels:
            raise InputError(f"the audit does not know the task {config['task']!r:.60}")
        sgda = Sgda(*(float(config["sgda"][name.rstrip("_")]) for name in Sgda._fields))
    with reading(f"{MANIFEST} of {store.name}"):
        manifest = read_manifest(store, check=check)
        scenarios = map(_scenarios, (manifest["clients"], manifest["suites"]["fit"], manifest["suites"]["accept"]))
        clients, fit, accept = scenarios
        schedule = Schedule(arm.calls, config, manifest["clients"])
        distill = _scenarios(manifest["suites"]["distill"]) if arm.merge == "distilled" else None
        return Plan(store.header, arm, channels, sgda, clients, fit, accept, schedule, distill)
