"""A study's plan, as its plan.toml states it. The defaults are the protocol."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from fleetgate.core.errors import unknown
from fleetgate.core.settings import Settings, chosen, key, merged
from fleetgate.federation.arms import NAME_PATTERN
from fleetgate.federation.config import flattened
from fleetgate.federation.presets import PRESETS
from fleetgate.sim.driving.settings import EngineName
from fleetgate.sim.own.outline import BUILTIN_TASKS
from fleetgate.stats.plan import AnalysisPlan
from fleetgate.study.journal import compact
from fleetgate.study.plan.pilot_settings import PilotPlan, Seeds

OodLevel = Literal["mild", "moderate", "severe", "extreme"]
OOD_LEVELS: tuple[OodLevel, ...] = get_args(OodLevel)  # from near to far
Episodes = Annotated[int, Field(ge=0, le=10_000)]
MAX_ARMS = 100
OUTLINE = "own_task"  # under [run], once the user's task has been imported


class ArmPlan(Settings):
    """One row of the study's tables. Its label is its name under [arms]."""

    arm: str = key("", "The arm that it plays, if the label is not that arm's id")
    seeds: Annotated[int, Field(ge=1)] | Literal["all"] = key("all", 'How many of the first N seeds, or "all"')
    set: dict[str, Any] = key({}, "Config keys of this arm alone")


class SealedTest(Settings):
    """What the final models are tested on. Episodes are of each scenario; 0 leaves a suite out."""

    engine: Literal[EngineName, "same"] = key("same", 'Where the test runs; "same" follows run.engine')
    id_episodes: int = key(50, "On the ID test", ge=1, le=10_000)
    ood_levels: list[OodLevel] = key(list(OOD_LEVELS), "The OOD test's levels")
    ood_episodes: Episodes = key(50, "On the OOD test")
    probe_episodes: Episodes = chosen(50, "On the single-axis probes")
    h3_episodes: Episodes = key(100, "On h3, for the models of analysis.sds_arm")
    validation_episodes: int = key(50, "On the validation suite, which is never sealed", ge=1, le=10_000)


class CrossCheck(Settings):
    """Final models that also drive the first episodes of the ID test in MetaDrive, if the test is on the twin."""

    arms: list[str] = key([], "Their labels")
    seeds: int = key(2, "How many of each one's seeds", ge=1)
    episodes: int = key(10, "Of each scenario", ge=1, le=10_000)
    gap_episodes: Episodes = chosen(10, "Of each scenario, for the gap to MetaDrive that `lock` shows")


class StudyPlan(Settings):
    format_version: Literal[1] = key(1, "Version of this file's format")
    title: str = key("A Fleetgate study", "Heads the report", min_length=1, max_length=200)
    question: str = key(
        "Does weighting clients by safety relative to difficulty give a safer driver than FedAvg does?",
        "What the study asks",
        max_length=2000,
    )
    seeds: Seeds = key(list(range(20)), "The final runs' seeds, of which the first N are used")
    n: Annotated[int, Field(ge=1)] | Literal["auto"] = key("auto", 'N; "auto" is P2\'s choice, or without P2 all seeds')
    preset: str = key("protocol", "The preset that [run] is laid over")
    run: dict[str, Any] = key({}, "Config keys of every run, as in `fleetgate config`")
    arms: dict[str, ArmPlan] = Field(min_length=1, max_length=MAX_ARMS)
    pilots: PilotPlan = PilotPlan()
    test: SealedTest = SealedTest()
    cross_check: CrossCheck = CrossCheck()
    analysis: AnalysisPlan = AnalysisPlan()

    @field_validator("arms")
    @classmethod
    def _labels(cls, arms: dict[str, ArmPlan]) -> dict[str, ArmPlan]:
        for label in arms:
            if not re.fullmatch(NAME_PATTERN, label):
                raise ValueError(f"the label {label!r} must be a letter, then up to 39 letters, digits, - or _")
        if len({label.lower() for label in arms}) < len(arms):
            raise ValueError("two labels differ only in letter case")
        return arms

    @field_validator("preset")
    @classmethod
    def _known_preset(cls, preset: str) -> str:
        if preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        return preset

    @model_validator(mode="before")
    @classmethod
    def _pilots_of_the_method(cls, data: Any) -> Any:
        """Three pilots calibrate the method's own keys for driving, so elsewhere they are played only if asked for."""
        if not (isinstance(data, dict) and isinstance(run := data.get("run", {}), dict)):
            return data
        if data.get("preset", "protocol") == "protocol" and run.get("task", "driving") in BUILTIN_TASKS:
            return data
        return merged({"pilots": {stage: {"skip": True} for stage in ("p0", "p1", "tuning")}}, data)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        tables = {"run": self.run} | {f"arms.{label}.set": arm.set for label, arm in self.arms.items()}
        for where, keys in (tables | {f"pilots.{name}.set": stage.set for name, stage in self.pilots}).items():
            _check_keys(where, dict(flattened(keys)))
        if absent := [label for label in self.cross_check.arms if label not in self.arms]:
            raise ValueError(f"cross_check.arms names {absent[0]!r}, which is not under [arms]")
        if self.cross_check.arms and self.cross_check.episodes > self.test.id_episodes:
            raise ValueError("cross_check.episodes must not exceed test.id_episodes, which it is paired with")
        return self

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def settings_changes(old: Settings, new: Settings, prefix: str = "") -> dict[str, tuple[Any, Any]]:
    """Each key's old and new value; None where it is not set."""
    was, now = (dict(flattened(side.model_dump(mode="json"), prefix)) for side in (old, new))
    return {name: (was.get(name), now.get(name)) for name in was | now if was.get(name) != now.get(name)}


def plan_changes(old: StudyPlan, new: StudyPlan) -> dict[str, str]:
    """In words, by key. Comments and layout are no part of a plan."""
    changes = {}
    for name, values in settings_changes(old, new).items():
        if name.startswith(f"run.{OUTLINE}."):
            if OUTLINE in new.run:  # else the task was not imported, and so not compared
                changes["run.task"] = f"the task {new.run['task']} has changed"
            continue
        was, now = ("not set" if value is None else f"{compact(value):.200}" for value in values)
        changes[name] = f"{name} was {was} and is {now}"
    for table, before, after in (
        ("arms", old.arms, new.arms),
        ("analysis.claims", old.analysis.claims, new.analysis.claims),
    ):
        for label in sorted(before.keys() ^ after.keys()):
            changes = {name: words for name, words in changes.items() if not name.startswith(f"{table}.{label}.")}
            changes[f"{table}.{label}"] = f"{table}.{label} is {'added' if label in after else 'removed'}"
    return changes


def _check_keys(where: str, keys: Mapping[str, Any]) -> None:
    for name in ("arm", "seed", "namespace"):
        if name in keys:
            raise ValueError(f"{where}.{name} cannot be set: the study sets it for each run")
    for name in ("task", "operation.min_clients"):
        if name in keys and where != "run":
            raise ValueError(f"{where}.{name} cannot be set: it must be the same for every run, so set it under [run]")
    if keys.get("privacy.epsilon", "off") != "off":
        raise ValueError(
            f"{where}.privacy.epsilon cannot be set: a study needs the clients' scores, and runs that repeat"
        )
    if keys.get("operation.telemetry", True) is not True:
        raise ValueError(f"{where}.operation.telemetry cannot be off: a study counts steps and multipliers by it")
