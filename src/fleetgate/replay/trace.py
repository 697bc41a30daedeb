"""A replay as plain data, seen from above. Metres and radians, y to the left of x; frame i is after i steps."""

import math
from typing import Literal

from pydantic import BaseModel, Field

from fleetgate.replay.stored import Result

Point = tuple[float, float]
Line = list[Point]
Pose = tuple[float, float, float]  # x, y and heading
Span = tuple[int, int]  # a first and a last frame
ActorKind = Literal["car", "vehicle", "pedestrian", "cyclist"]
MomentKind = Literal["collision", "offroad", "proximity"]
View = Literal["follow", "route"]  # a camera over the car, or one that sees the whole route

BOX: Line = [(0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5)]


def placed(shape: Line, pose: Pose, length: float, width: float) -> Line:
    """A shape in the unit square, whose x points ahead, at its size and place."""
    x, y, cos, sin = pose[0], pose[1], math.cos(pose[2]), math.sin(pose[2])
    return [(x + a * length * cos - b * width * sin, y + a * length * sin + b * width * cos) for a, b in shape]


class Roadway(BaseModel):
    surface: list[Line] = Field(description="Outlines of the paved ground")
    islands: list[Line] = Field(description="Outlines of the holes in it")
    route: Line = Field(description="The outline of the carriageway that the car should follow")
    dashed: list[Line] = Field(description="Between lanes")
    solid: list[Line] = Field(description="Painted lines. To touch one, or a kerb, is to leave the road")
    kerbs: list[Line]
    goal: Line = Field(description="Across the end of the route")


class Track(BaseModel):
    kind: ActorKind
    length: float
    width: float
    first: int = Field(description="The frame of the first pose. The actor stands still before and after its poses")
    poses: list[Pose]
    gone: int | None = Field(description="The frame from which it is no longer in the world")

    def pose(self, frame: int) -> Pose | None:
        if self.gone is not None and frame >= self.gone:
            return None
        return self.poses[min(max(frame - self.first, 0), len(self.poses) - 1)]


class Moment(BaseModel):
    kind: MomentKind
    frame: int
    place: Point = Field(description="Of the contact; for proximity, of the car")
    other: int | None = Field(description="Which of the actors was hit, or came too near")
    text: str


class Drive(BaseModel):
    result: Result
    actors: list[Track] = Field(description="The car, then traffic, then people")
    speed: list[float] = Field(description="The car's, in m/s, in each frame")
    shocks: list[Span]
    proximity: list[Span]
    moments: list[Moment] = Field(description="The start of each spell of proximity, then the accident if there is one")


class Side(BaseModel):
    model: str = Field(
        description="agg, avg, ft or prev; in a release test, candidate or release_N; or personal_N or global_N"
    )
    sha256: str
    recorded: Result
    ending: str = Field(description="How the episode that is shown ended, in words")
    drive: Drive | None = Field(description="Null if the model was pruned")
    exact: bool | None = Field(description="Whether the drive's result is the recorded one, to the bit")
    note: str | None = Field(description="Why there is no drive, or how it departs from the record")


class Replay(BaseModel):
    run_id: str
    round: int
    episode: int
    scenario: str
    seed: int
    engine: str
    step_seconds: float
    road: Roadway
    sides: tuple[Side, Side] = Field(description="The candidate, then prev")

    @property
    def last_frame(self) -> int:
        return max(side.drive.result.steps for side in self.sides if side.drive)
