"""The run config.

A config that states its `format_version`, as every stored one does, takes the keys that it lacks from the protocol.
So a new key may have any default, if the `protocol` preset gives it the value that leaves runs as they were.
"""

import pickle
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Annotated, Any, Literal, Self, cast

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from fleetgate.aggregate.acceptance.health import HealthSettings
from fleetgate.aggregate.settings import (
    MAX_N_EVAL,
    MAX_RELEASE_EPISODES,
    AcceptanceSettings,
    CurveSettings,
    DefenceSettings,
    DistillSettings,
    DswpaSettings,
    FedAdamSettings,
    FedAvgMSettings,
    FinetuneSettings,
    MomentumSettings,
    ParticipationSettings,
    ReleaseSettings,
    ScoringSettings,
    SgdaSettings,
)
from fleetgate.core.operation import OperationSettings
from fleetgate.core.settings import Settings, chosen, key, merged
from fleetgate.faults.settings import COLLUDING, Fault, check_faults
from fleetgate.federation import arms
from fleetgate.federation.arms import Arm, OwnArm
from fleetgate.federation.conflicts import check_conflicts, check_personal
from fleetgate.federation.lineage import Parent
from fleetgate.federation.presets import PRESETS
from fleetgate.learn.fleet.learner import FleetPpo
from fleetgate.learn.ppo_penalty import PpoPenalty
from fleetgate.learn.settings import (
    Device,
    FedProxSettings,
    FleetSettings,
    LagrangianSettings,
    PidSettings,
    PpoSettings,
)
from fleetgate.privacy.settings import PrivacySettings
from fleetgate.scenarios.streams import MAX_ROUNDS, MAX_SLOTS, Namespace, Streams
from fleetgate.sim.driving.own_client import OwnClient
from fleetgate.sim.driving.settings import DrivingSettings, EngineName
from fleetgate.sim.driving.shipped import SHIPPED_MODELS
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import Penalty
from fleetgate.sim.jump import JumpTask
from fleetgate.sim.own.outline import BUILTIN_TASKS, Outline
from fleetgate.sim.own.task import OwnTask
from fleetgate.sim.task import Task
from fleetgate.store import migration

# The version of the method as implemented, which is part of each run id.
PROTOCOL_VERSION = 1
BUILTIN_MODEL = "builtin"
MODEL_NAMES = (BUILTIN_MODEL, *SHIPPED_MODELS)  # any other `initial_model` is a path
TWIN_N_EVAL = 768
NO_KEYS = ("own_task", "learner_sha256", "parent")
_OF_ONE_PART = ("momentum", "dswpa", "fedavgm", "fedadam", "pid", "fedprox", "distill")  # tables

Clients = Annotated[
    Annotated[int, Field(ge=1, le=MAX_SLOTS), Tag("count")]
    | Annotated[list[OwnClient], Field(min_length=1, max_length=MAX_SLOTS), Tag("listed")],
    Discriminator(lambda value: "listed" if isinstance(value, list) else "count"),
]


@dataclass
class _Cache:
    """What each client's job needs, and would take longer to make the more clients there are."""

    tasks: dict[str, Task] = field(default_factory=dict)  # by engine
    arm: Arm | None = None
    pickled: bytes = b""


class RunConfig(Settings):
    __slots__ = ("_cache",)  # a slot, since pydantic would copy and compare any other attribute

    format_version: Literal[1] = key(1, "Version of this file's format")
    arm: str = key("E6", "An arm's id or alias, or a name from [arms]")
    seed: int = key(0, "The run seed", ge=0, lt=2**53)
    clients: Clients = key(16, "K, taken from the factorial design; or [[clients]] tables of your own")
    rounds: int = key(100, "T", ge=1, lt=MAX_ROUNDS)
    iterations: int = key(25, "E, the local iterations in a round", ge=1, le=100_000)
    task: str = key(
        "driving", '"driving"; your own, by entry point or as module:NAME; or "jump", a tiny one', max_length=200
    )
    engine: EngineName = key("metadrive", 'Where training, scoring and the fit grid run: "metadrive" or "twin"')
    accept_engine: Literal[EngineName, "same"] = key("same", 'Where candidates are tested; "same" follows engine')
    test_engine: EngineName = key("metadrive", "Where `evaluate` tests the run's models")
    namespace: Namespace = key("main", "Whose seeds and maps: main, pilot, tuning or development")
    initial_model: str = key(BUILTIN_MODEL, 'theta_0: a model file, or "builtin"', pattern=r"^[^\x00]+$")
    hidden: int = chosen(64, "Units in each hidden layer; theta_0 must match", ge=1, le=1024)
    device: Device = key("cpu", 'Where the evaluator takes gradients: "cpu" or "cuda"')
    faults: list[Fault] = key([], "Clients that are broken or lie, as [[faults]] tables", max_length=MAX_SLOTS)
    release: ReleaseSettings = ReleaseSettings()
    defence: DefenceSettings = DefenceSettings()
    privacy: PrivacySettings = PrivacySettings()
    fleet: FleetSettings = FleetSettings()
    momentum: MomentumSettings = MomentumSettings()
    dswpa: DswpaSettings = DswpaSettings()
    ppo: PpoSettings = PpoSettings()
    penalty: Penalty = Penalty()
    lagrangian: LagrangianSettings = LagrangianSettings()
    fedprox: FedProxSettings = FedProxSettings()
    fedavgm: FedAvgMSettings = FedAvgMSettings()
    fedadam: FedAdamSettings = FedAdamSettings()
    pid: PidSettings = PidSettings()
    scoring: ScoringSettings = ScoringSettings()
    curves: CurveSettings = CurveSettings()
    sgda: SgdaSettings = SgdaSettings()
    acceptance: AcceptanceSettings = AcceptanceSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    distill: DistillSettings = DistillSettings()
    participation: ParticipationSettings = ParticipationSettings()
    health: HealthSettings = HealthSettings()
    driving: DrivingSettings = DrivingSettings()
    operation: OperationSettings = OperationSettings()
    arms: dict[str, OwnArm] = key({}, "Arms of your own, as [arms.NAME] tables")
    # These two are no keys. They are worked out from the user's code, and sites check theirs against them.
    own_task: Outline | None = None
    learner_sha256: str | None = None
    parent: Parent | None = None  # nor is this, which `--from` sets

    @field_validator("arms")
    @classmethod
    def _own_names(cls, own: dict[str, OwnArm]) -> dict[str, OwnArm]:
        for name in own:
            if not re.fullmatch(arms.NAME_PATTERN, name):
                raise ValueError(f"the name {name!r} must be a letter, then up to 39 letters, digits, - or _")
            if arms.is_reserved(name):
                raise ValueError(f"the name {name!r} belongs to one of the method's arms")
        return own

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        task = data.get("task", "driving")
        if task != "driving" and isinstance(data.get("clients"), list):
            raise ValueError(f"clients must be a number for the {task} task, which has no knobs")
        tested_on = data.get("engine") if data.get("accept_engine", "same") == "same" else data["accept_engine"]
        if tested_on == "twin" and isinstance(acceptance := data.get("acceptance", {}), Mapping):
            data = {**data, "acceptance": {"n_eval": TWIN_N_EVAL, **acceptance}}
        if "format_version" in data:
            data = merged(merged(migration.config_defaults(), PRESETS["protocol"]), data)
        if isinstance(data.get("arm"), str) and isinstance(own := data.get("arms", {}), Mapping):
            return {**data, "arm": arms.arm_id(data["arm"], own)}
        return data

    @model_validator(mode="after")
    def _enough_clients(self) -> Self:
        least = self.operation.min_clients
        if isinstance(least, int) and least > self.client_count:
            raise ValueError(f"operation.min_clients is {least}, but the run has {self.client_count} clients")
        return self

    @model_validator(mode="after")
    def _parts_go_together(self) -> Self:
        check_faults(self.faults, self.client_count)
        if self.fleet.history and self.task != "driving":
            raise ValueError(f"fleet.history is of a car's commands, and the task {self.task} has no car")
        check_personal(self._named_arm(), self.release, driving=self.task == "driving")
        check_conflicts(self._named_arm(), self.client_count, self.defence, self.privacy, self.operation, self.faults)
        return self

    @model_validator(mode="after")
    def _fits_own_task(self) -> Self:
        own, n_eval = self.own_task, self.acceptance.n_eval
        if own is None:
            if self.task not in BUILTIN_TASKS:
                raise ValueError(f"task = {self.task!r}: only {' and '.join(BUILTIN_TASKS)} can be used here")
            return self
        if self.task in BUILTIN_TASKS:
            raise ValueError("own_task is no key; name a task of your own with `task`")
        if self.client_count > len(own.clients):
            raise ValueError(f"clients is {self.client_count}, but the task {self.task} has {len(own.clients)}")
        fitting = own.next_n_eval(n_eval)
        if fitting != n_eval:
            raise ValueError(
                f"acceptance.n_eval is {n_eval}, but must be shared equally by the task's {len(own.accept)} accept "
                f"scenarios, and give their hard layer 2 episodes or more; try {fitting}"
            )
        return self

    @property
    def client_count(self) -> int:
        return self.clients if isinstance(self.clients, int) else len(self.clients)

    @property
    def generic_cost(self) -> bool:
        return self.own_task is not None and not self.own_task.collisions

    @property
    def streams(self) -> Streams:
        parent = f"{self.parent.run_id or ''}/{self.parent.model_sha256}" if self.parent else ""
        return Streams(self.namespace, self.seed, parent)

    def release_seeds(self, round_: int, slot: int) -> range:
        """They lie past any that PASS can use, since PASS had a say in which model is the candidate."""
        return self.streams.seeds("accept", round_, slot)[MAX_N_EVAL:]

    def personal_seeds(self, client: int) -> range:
        """For the test of its personal model, in the last round."""
        most = min(self.release.max_episodes, self.release.personal_episodes)
        return self.release_seeds(self.rounds - 1, client)[MAX_RELEASE_EPISODES:][:most]

    def find_arm(self) -> Arm:
        """Its parts have this config's settings. Those that are the user's are not loaded."""
        cached = self._cached()
        if cached.arm is None:
            arm = self._named_arm().configured(self).guarded(self.defence, self.privacy, driving=self.task == "driving")
            cached.arm = replace(arm, learner=arm.learner.going_on()) if self.parent and self.parent.trained else arm
        return cached.arm

    def _named_arm(self) -> Arm:
        return self.arms[self.arm].arm(self.arm) if self.arm in self.arms else arms.ARMS[self.arm]

    def refits(self, round_: int) -> bool:
        """Clients that keep their own models have no common model to fit curves to, after theta_0."""
        return round_ == 0 if self.find_arm().merge.per_client else self.curves.refits(round_)

    @property
    def named_modules(self) -> list[str]:
        """Of the user's task and parts."""
        return [path.partition(":")[0] for path in (*self.find_arm().plugins.values(), self.task) if ":" in path]

    @property
    def has_collusion(self) -> bool:
        return any(fault.kind in COLLUDING for fault in self.faults)

    @property
    def caps_weights(self) -> bool:
        masked = self.privacy.secure_aggregation and not self.privacy.noisy
        return self.find_arm().defended or masked or self.defence.takes_a_median

    @property
    def local_iterations(self) -> int:
        """Of one learner in one round."""
        return self.iterations * (self.client_count if self.find_arm().pooled else 1)

    @property
    def local_steps(self) -> int:
        """Simulator steps of one learner in one round."""
        return self.local_iterations * self.find_arm().learner.rollout_steps

    @property
    def local_gradient_steps(self) -> int:
        return self.local_iterations * self.ppo.epochs * self.ppo.rollout_steps // self.ppo.minibatch

    @property
    def acceptance_engine(self) -> EngineName:
        return self.engine if self.accept_engine == "same" else self.accept_engine

    def build_task(self, engine: str | None = None) -> Task:
        """On the engine that the run trains on, unless another is named. Each is built once, and shared."""
        tasks, engine = self._cached().tasks, engine or self.engine
        if engine not in tasks:
            tasks[engine] = self._new_task(engine)
        return tasks[engine]

    def _new_task(self, engine: str) -> Task:
        if self.own_task:
            return OwnTask(self.task, self.own_task, self.client_count)
        if self.task == "jump":
            return JumpTask(self.client_count)
        return DrivingTask(self.driving, self.clients, engine)

    def _cached(self) -> _Cache:
        if not hasattr(self, "_cache"):
            object.__setattr__(self, "_cache", _Cache())
        return cast(_Cache, getattr(self, "_cache"))  # noqa: B009

    def __reduce__(self) -> tuple[Any, ...]:
        """A config is pickled once, and a worker gets the same object for every job, with its tasks built."""
        cached = self._cached()
        cached.pickled = cached.pickled or pickle.dumps(self.__getstate__())
        return _unpickled, (cached.pickled,)

    def every_key(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True, exclude=set(NO_KEYS))

    @property
    def uses_cuda(self) -> bool:
        """On the evaluator or on the clients."""
        return "cuda" in (self.device, self.fleet.backend)

    def listed_keys(self) -> dict[str, Any]:
        """By dotted name. A key newer than format 1 is listed only where it is used, so old reports still verify."""
        known = dict(flattened(migration.config_defaults())) | dict(flattened(self.as_dict()))
        return {name: value for name, value in flattened(self.every_key()) if name in known}

    def as_dict(self) -> dict[str, Any]:
        """As hashed, stored and sent. Keys at the protocol's value may be left out; `every_key` has them all."""
        protocol = protocol_keys() | {"arms": dict.fromkeys(self.arms, _defaults(OwnArm))}
        if isinstance(self.clients, list):
            protocol["clients"] = [_defaults(OwnClient)] * len(self.clients)
        values = migration.stored_form(self.every_key(), protocol)
        if self.own_task:
            values["own_task"] = self.own_task.model_dump(mode="json", exclude_defaults=True)
        if self.learner_sha256:
            values["learner_sha256"] = self.learner_sha256
        defends = self.defence.enabled or self.defence.merge != "arm"
        for table, in_use in {"release": self.release.enabled, "defence": defends, "privacy": self.privacy.on}.items():
            if in_use:  # whole, since the audit knows no defaults
                values[table] = getattr(self, table).model_dump()
            else:  # its other keys then do nothing, and must not change the run's id
                values.pop(table, None)
        if self.parent:
            values["parent"] = self.parent.model_dump(exclude_none=True)
        return values


@cache
def protocol_keys() -> dict[str, Any]:
    """Every key with its value in the protocol. No release may change one of these values."""
    return RunConfig(format_version=1).every_key()


def _defaults(table: type[Settings]) -> dict[str, Any]:
    return table.model_construct().model_dump(mode="json", exclude_none=True)


@lru_cache(64)
def _unpickled(state: bytes) -> RunConfig:
    config = RunConfig.__new__(RunConfig)
    config.__setstate__(pickle.loads(state))
    return config


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def unread_tables(config: RunConfig) -> list[str]:
    """The tables and keys that are for other parts than its arm has."""
    arm = config.find_arm()
    parts = arm.optimiser, arm.merge, arm.learner
    unread = [table for table in _OF_ONE_PART if not any(getattr(part, table, None) for part in parts)]
    if arm.weighting.by_share and not arm.plugins:
        unread.append("sgda")
    if arm.participation != "random-half":
        unread.append("participation")
    if not arm.server_ops:
        unread += ["acceptance", "finetune"]
    if not isinstance(arm.learner, FleetPpo):
        unread += ["fleet", "lagrangian"] if isinstance(arm.learner, PpoPenalty) else ["fleet"]
    else:
        unread += ["hidden", "lagrangian"]
        if not arm.server_ops:
            unread += ["ppo", "penalty", "device"]
        if config.initial_model != BUILTIN_MODEL:
            unread += ["fleet.hidden", "fleet.reward_hidden", "fleet.features", "fleet.history"]
    return unread


def unread_keys(config: RunConfig, given: Mapping[str, Any]) -> list[str]:
    """Of the keys that a user gave, those that are set for another learner or optimiser than the arm's.

    The method's arms share one config, so none is warned of the keys that another of them reads.
    """
    shared = ["sgda", "participation", "fedprox", "distill"]
    if not isinstance(config.find_arm().learner, FleetPpo):
        shared += ["acceptance", "finetune", "lagrangian"]
    unread = [name for name in unread_tables(config) if name not in shared]
    protocol = dict(flattened(protocol_keys()))
    changed = (name for name, value in flattened(given) if value != protocol.get(name))
    return [name for name in changed if name in unread or name.partition(".")[0] in unread]


def departures(config: RunConfig) -> dict[str, Any]:
    """The keys that differ from the protocol, which itself leaves the arm and the seed open."""
    protocol = dict(flattened(protocol_keys()))
    return {
        name: value
        for name, value in config.listed_keys().items()
        if value != protocol.get(name) and name.partition(".")[0] not in ("arm", "seed", "operation", "faults")
    }
