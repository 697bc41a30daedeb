"""What a site is told of a client's release. Who decided, why, and the test's rates stay on the server."""

from typing import Annotated

from pydantic import AwareDatetime, BaseModel, ConfigDict, StringConstraints

from fleetgate.store.releases import How


class Handout(BaseModel):
    model_config = ConfigDict(frozen=True)

    model_sha256: Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
    round: int | None = None  # None for the starting model
    how: How
    personal: bool  # the client's own model, and not the one that all share
    decided: AwareDatetime | None = None  # of a decision by hand: a round records no time
    run_created: AwareDatetime
    rounds_done: int  # by the run, so far


# By client id. Text says why that client is handed nothing.
Handouts = dict[int, Handout | str]
