"""Where a run that goes on from another came from. It is part of the run's config, and so of its id."""

from typing import Annotated

from pydantic import Field

from fleetgate.core.settings import Settings
from fleetgate.store.records import RUN_ID

RunId = Annotated[str, Field(pattern=f"^{RUN_ID.pattern}$")]
Count = Annotated[int, Field(ge=0)]


class Origin(Settings):
    """A model, and the round that made it. A model file has no run, and a run's starting model no round."""

    model_sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    run_id: RunId | None = None
    round: Count | None = None


class Carried(Settings):
    """A client starts with the learner's state that one of the parent's clients had for that round."""

    client: Count
    parent_client: Count
    round: Count


class Parent(Origin):
    ancestors: list[RunId] = Field(default=[])  # the runs before the parent, oldest first
    earlier: list[Origin] = Field(default=[])  # the other releases of them all, which bind this run's too
    carried: list[Carried] = Field(default=[])
    within_bound: bool = True  # false if the parent's release was untested, or chosen by hand
    trained: bool = True  # false if the model is still where the first of those runs started
