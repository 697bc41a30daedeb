"""A user's task as data. A run's config holds this, so that only workers ever import the task's code."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from fleetgate.core.errors import InputError
from fleetgate.scenarios.streams import MAX_SLOTS
from fleetgate.sim.own.definition import GymTask, Scenario

BUILTIN_TASKS = ("driving", "jump")
_OUR_SUITES = ("train", "clients", "id", "fit", "accept", "ft", "distill")
_MAX_BYTES = 2**20

Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_.-]{0,59}$")]


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Entry(_Data):
    difficulty: float = Field(ge=0, le=1)
    options: dict[str, JsonValue]
    hard: bool


Entries = Annotated[list[Entry], Field(min_length=1, max_length=MAX_SLOTS)]


class Scenarios(_Data):
    """What the task's definition says by itself, before any env is made."""

    name: Name
    clients: Entries
    fit: Entries
    accept: Entries
    finetune: Entry
    tests: dict[Name, Entries]
    horizon: int = Field(ge=1, le=1_000_000)
    collisions: bool

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.name in BUILTIN_TASKS:
            raise ValueError(f"the name {self.name!r} belongs to a built-in task")
        if taken := [name for name in self.tests if name in _OUR_SUITES]:
            raise ValueError(f"tests cannot be named {taken[0]!r}, which is a suite of every task")
        if len(self.model_dump_json(include=set(Scenarios.model_fields))) > _MAX_BYTES:
            raise ValueError("its scenarios take more than 1 MiB as JSON")
        return self

    def next_n_eval(self, least: int) -> int:
        """The first multiple of 6 from `least` on that fills each accept scenario equally, with 2 hard episodes."""
        if sum(entry.hard for entry in self.accept) < 2:
            least = max(least, 2 * len(self.accept))
        step = math.lcm(6, len(self.accept))
        return math.ceil(least / step) * step

    def suites(self) -> dict[str, list[Entry]]:
        rounds = {"fit": self.fit, "accept": self.accept, "ft": [self.finetune], "distill": self.fit}
        return {"train": self.clients, "id": self.clients, **rounds, **self.tests}


class Layout(_Data):
    """The parts of the first client's observation and action, as `layout.py` describes them."""

    observation: list[dict[str, JsonValue]]
    action: list[dict[str, JsonValue]]
    same_in_every_scenario: bool


class Outline(Scenarios):
    """With what a trial of the env found. A field at its default is not stored, so stored runs keep their hashes."""

    observation_size: int = Field(ge=1, le=20_000)
    action_size: int = Field(ge=1, le=1024)
    source_sha256: str
    imports_sha256: str | None = None  # of the modules beside it that it imports. Sites may have their own
    # Of how episodes are played. Under 1, seeds have 32 bits, the global random generators are not seeded,
    # and observations are cast to their declared types.
    version: Literal[1, 2] = 1
    # What a seed gave in the trial: an episode of its own, copies in some scenario, or another episode each time.
    seeding: Literal["follows", "copies", "unrepeatable"] | None = None
    layout: Layout | None = None

    def same_task(self, stored: Mapping[str, Any]) -> bool:
        unknown = () if "imports_sha256" in stored else ("imports_sha256",)
        ours = self.model_dump(mode="json", exclude={"version", "seeding", "layout", *unknown})
        return all(stored.get(name) == value for name, value in ours.items())


def _entry(where: str, scenario: Scenario) -> dict[str, Any]:
    if not (isinstance(scenario, Scenario) and isinstance(scenario.options, Mapping)):
        raise InputError(f"{where} must be a Scenario, with a dict of options; not {scenario!r:.60}")
    try:
        # Scalars and arrays of NumPy's are what a grid of scenarios is often made of.
        text = json.dumps(dict(scenario.options), allow_nan=False, default=lambda value: value.tolist())
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"the options of {where} must be JSON values; build other objects inside `make`") from None
    return {"difficulty": scenario.difficulty, "options": json.loads(text), "hard": scenario.hard}


def _entries(where: str, scenarios: Sequence[Scenario]) -> list[dict[str, Any]]:
    if not isinstance(scenarios, Sequence):
        raise InputError(f"{where} must be a list of Scenario, not {type(scenarios).__name__}")
    return [_entry(f"{where}[{place}]", scenario) for place, scenario in enumerate(scenarios)]


def checked(kind: type[Scenarios], values: Mapping[str, Any]) -> Any:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        where, why = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise InputError(f"{where}: {why}" if where else why) from None


def scenarios_of(task: GymTask) -> Scenarios:
    """With the defaults filled in."""
    if not isinstance(task.tests, Mapping):
        raise InputError(f"tests must be a dict of lists of Scenario, not {type(task.tests).__name__}")
    values: dict[str, Any] = {name: _entries(name, getattr(task, name)) for name in ("clients", "fit", "accept")}
    values["tests"] = {name: _entries(f"tests[{name!r}]", suite) for name, suite in task.tests.items()}
    values |= {"name": task.name, "horizon": task.horizon, "collisions": task.collisions}
    # Checked first, since the defaults need difficulties that can be sorted.
    checked(Scenarios, values | {"finetune": {"difficulty": 0, "options": {}, "hard": False}})
    ranked = sorted(values["accept"], key=lambda entry: float(entry["difficulty"]))
    if not any(entry["hard"] for entry in ranked):
        for entry in ranked[-math.ceil(len(ranked) / 3) :]:
            entry["hard"] = True
    finetune = _entry("finetune", task.finetune) if task.finetune else ranked[(len(ranked) - 1) // 2]
    scenarios: Scenarios = checked(Scenarios, values | {"finetune": finetune})
    return scenarios
