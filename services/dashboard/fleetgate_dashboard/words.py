"""The route for the names in words that the page shares with the command line."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from fleetgate.report.wording import MARKS, PLAIN_RATES, RATES
from fleetgate_dashboard.routing import Shape

router = APIRouter(tags=["runs"])
_WITH_A_COST = "episodes with a cost"


class RateName(Shape):
    id: str = Field(description="As the method has it")
    words: str
    heading: str = Field(description="As short as it can be")


class Words(Shape):
    rates: dict[str, RateName] = Field(description="By column")
    marks: dict[str, str] = Field(description="By label or flag")


@router.get("/words")
def get_words(
    generic_cost: Annotated[bool, Query(description="For a task that has one cost, and no collisions")] = False,
) -> Words:
    """What the rates, labels and flags are called."""
    collisions = _WITH_A_COST if generic_cost else PLAIN_RATES["cr"]
    headings = PLAIN_RATES | {"cr": collisions, "v": "other unsafe episodes"}
    words, ids = headings | {"c_ind": "unsafe episodes"}, RATES | {"v": "V"}
    return Words(
        rates={rate: RateName(id=ids[rate], words=words[rate], heading=headings[rate]) for rate in headings},
        marks={mark: name.replace(PLAIN_RATES["cr"], collisions) for mark, name in MARKS.items()},
    )
