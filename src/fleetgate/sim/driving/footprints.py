"""Actors seen from above, and the gap and time to collision between two of them."""

import math
from typing import NamedTuple


class Shape(NamedTuple):
    """A box, whose length lies along the heading, or a disc. One of the two has size zero."""

    half_length: float
    half_width: float
    radius: float = 0.0

    @property
    def reach(self) -> float:
        """The radius of the smallest circle round it."""
        return math.hypot(self.half_length, self.half_width) + self.radius


PEDESTRIAN = Shape(0.0, 0.0, radius=0.35)
CYCLIST = Shape(1.75 / 2, 0.4 / 2)


class Footprint(NamedTuple):
    shape: Shape
    x: float
    y: float
    heading: float
    vx: float = 0.0
    vy: float = 0.0

    def to_local(self, dx: float, dy: float) -> tuple[float, float]:
        """A world vector as (ahead, to the left)."""
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return dx * cos + dy * sin, dy * cos - dx * sin

    def corners(self) -> list[tuple[float, float]]:
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        length, width = self.shape.half_length, self.shape.half_width
        return [
            (self.x + ahead * cos - left * sin, self.y + ahead * sin + left * cos)
            for ahead, left in ((length, width), (length, -width), (-length, -width), (-length, width))
        ]


def _point_to_box(x: float, y: float, box: Footprint) -> float:
    ahead, left = box.to_local(x - box.x, y - box.y)
    return math.hypot(max(abs(ahead) - box.shape.half_length, 0), max(abs(left) - box.shape.half_width, 0))


def _boxes_meet(a: Footprint, b: Footprint, vx: float, vy: float) -> float:
    """When the boxes first overlap if b moves at (vx, vy): the first time that no axis separates them."""
    cos, sin = abs(math.cos(b.heading - a.heading)), abs(math.sin(b.heading - a.heading))
    enter, leave = 0.0, math.inf
    for frame, other in ((a, b.shape), (b, a.shape)):
        spans = (
            frame.shape.half_length + other.half_length * cos + other.half_width * sin,
            frame.shape.half_width + other.half_length * sin + other.half_width * cos,
        )
        offsets, speeds = frame.to_local(b.x - a.x, b.y - a.y), frame.to_local(vx, vy)
        for offset, speed, span in zip(offsets, speeds, spans, strict=True):
            if speed != 0:
                middle, half = -offset / speed, span / abs(speed)
                enter, leave = max(enter, middle - half), min(leave, middle + half)
            elif abs(offset) > span:
                return math.inf
    return enter if enter <= leave else math.inf


def _point_meets_circle(dx: float, dy: float, vx: float, vy: float, radius: float) -> float:
    outside, closing = dx * dx + dy * dy - radius * radius, -(dx * vx + dy * vy)
    if outside <= 0:
        return 0.0
    discriminant = closing * closing - (vx * vx + vy * vy) * outside
    return outside / (closing + math.sqrt(discriminant)) if closing > 0 and discriminant >= 0 else math.inf


def gap(a: Footprint, b: Footprint) -> float:
    """The least distance between two footprints; 0 when they overlap."""
    if _boxes_meet(a, b, 0.0, 0.0) == 0:
        return 0.0
    between = min(_point_to_box(x, y, box) for box, other in ((a, b), (b, a)) for x, y in other.corners())
    return max(between - a.shape.radius - b.shape.radius, 0.0)


def within(a: Footprint, b: Footprint, distance: float) -> bool:
    """Whether the gap is below `distance`. Most pairs are far apart, and cost one comparison."""
    near = math.hypot(a.x - b.x, a.y - b.y) - a.shape.reach - b.shape.reach < distance
    return near and gap(a, b) < distance


def time_to_collision(box: Footprint, other: Footprint) -> float:
    """Seconds until the footprints overlap at constant velocity; infinite if they never do."""
    vx, vy, radius = other.vx - box.vx, other.vy - box.vy, other.shape.radius
    if _point_meets_circle(other.x - box.x, other.y - box.y, vx, vy, box.shape.reach + other.shape.reach) == math.inf:
        return math.inf
    if radius == 0:
        return _boxes_meet(box, other, vx, vy)
    # A disc touches a box when its centre enters the box grown lengthwise, or sideways, or a corner's circle.
    length, width = box.shape.half_length, box.shape.half_width
    return min(
        _boxes_meet(box._replace(shape=Shape(length + radius, width)), other, vx, vy),
        _boxes_meet(box._replace(shape=Shape(length, width + radius)), other, vx, vy),
        *(_point_meets_circle(other.x - x, other.y - y, vx, vy, radius) for x, y in box.corners()),
    )
