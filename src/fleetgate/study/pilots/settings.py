"""The plan's [pilots] tables."""

from typing import Annotated

from pydantic import Field

from fleetgate.settings import Settings, key

Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**53)]], Field(min_length=1, max_length=1000)]


class StagePlan(Settings):
    skip: bool = key(False, "Leave the stage out, and keep the values under [run]")
    seeds: Seeds


class PilotPlan(Settings):
    p0: StagePlan = StagePlan(seeds=[1000])
    p1: StagePlan = StagePlan(seeds=[1100])
    tuning: StagePlan = StagePlan(seeds=[1200, 1201, 1202, 1203, 1204])
    p2: StagePlan = StagePlan(seeds=[1300, 1301, 1302, 1303, 1304])
