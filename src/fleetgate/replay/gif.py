"""A replay as an animated GIF: two panels, with titles, the time, a scale and a legend."""

import io
import itertools
import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from fleetgate.replay import painting
from fleetgate.replay.painting import INK, PAPER, SUPERSAMPLING, UNSAFE, Brush, Camera, Painter
from fleetgate.replay.trace import Drive, Replay, Side, Track, View
from fleetgate.store.records import CANDIDATE, in_personal_test

_PANEL, _MARGIN, _TOP = (420, 340), 12, 82
_BOTTOM = _TOP + _PANEL[1]
_SIZE = (2 * _PANEL[0] + 3 * _MARGIN, _BOTTOM + 84)
_FOLLOWING = 6.0  # pixels to the metre
_MOST_FRAMES, _MOST_PAUSES = 120, 6
_SPEED_UP = 2
_PAUSE_MS, _END_MS = 1200, 3000
_LEGEND = {
    "car": "the car",
    "ghost": "the other side's car",
    "vehicle": "traffic",
    "pedestrian": "pedestrian",
    "cyclist": "cyclist",
    "route": "route",
    "goal": "goal",
    "proximity": "near miss",
    "collision": "collision",
    "offroad": "off road",
}


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _write(image: Image.Image, place: tuple[float, float], text: str, size: int = 13, anchor: str = "lm") -> None:
    ImageDraw.Draw(image).text(place, text, INK, _font(size), anchor)


def _left(side: int) -> int:
    return _MARGIN + side * (_PANEL[0] + _MARGIN)


def _symbol(name: str) -> Image.Image:
    image = Image.new("RGB", (22 * SUPERSAMPLING, 20 * SUPERSAMPLING), PAPER)
    brush, middle = Brush(image, Camera((0, 0), 4.0)), (0.0, 0.0, 0.0)
    if name in ("proximity", "collision", "offroad"):
        brush.mark(name, (0, 0), 14)
    elif name == "ghost":
        brush.ghost(middle, 4.5, 1.9)
    elif name == "route":
        brush.line([(-2, 0), (2, 0)], painting.ROUTE, 12)
    elif name == "goal":
        brush.line([(0, -2), (0, 2)], painting.GOAL, 5)
    else:
        brush.actor(name, middle, *((4.5, 1.9) if name in ("car", "vehicle") else (0, 0)))
    return image.reduce(SUPERSAMPLING)


class Captions(NamedTuple):
    heading: str
    corner: str
    sides: tuple[str, ...]

    @classmethod
    def of_a_test(cls, replay: Replay) -> Self:
        heading = f"Round {replay.round}, episode {replay.episode}: {replay.scenario}, engine {replay.engine}"
        names = (f"Candidate {replay.sides[0].model}", "Previous model")
        if replay.sides[0].model == CANDIDATE:
            names = ("Candidate", "Release")
        elif in_personal_test(replay.sides[0].model):
            names = ("Personal model", "Global model")
        return cls(heading, replay.run_id[:48], names)


def _background(replay: Replay, captions: Captions) -> Image.Image:
    image = Image.new("RGB", _SIZE, PAPER)
    _write(image, (_MARGIN, 18), captions.heading, 16)
    _write(image, (_SIZE[0] - _MARGIN, 18), captions.corner, 12, "rm")
    for number, side in enumerate(replay.sides):
        left, result = _left(number), side.drive.result if side.drive else side.recorded
        _write(image, (left, 48), f"{captions.sides[number]}: {side.ending}", 16)
        facts = f"{result.steps * replay.step_seconds:.1f} s, reward {result.reward:.1f}"
        if side.exact is False:
            facts += ". NOT THE RECORDED EPISODE"
        _write(image, (left, 68), facts)
        if not side.drive:
            image.paste(painting.GROUND, (left, _TOP, left + _PANEL[0], _BOTTOM))
            _write(image, (left + _PANEL[0] / 2, (_TOP + _BOTTOM) / 2), "This model was pruned", 16, "mm")
    x = _MARGIN
    for name, words in _LEGEND.items():
        image.paste(_symbol(name), (x, _SIZE[1] - 28))
        _write(image, (x + 24, _SIZE[1] - 18), words, 12)
        x += 36 + round(_font(12).getlength(words))
    return image


def _scale_bar(image: Image.Image, left: int, scale: float) -> None:
    metres = max((m for m in (10, 20, 50, 100, 200) if m * scale <= 100), default=5)
    x, y, end = left + 10, _BOTTOM - 12, left + 10 + round(metres * scale)
    draw = ImageDraw.Draw(image)
    draw.rectangle((x - 5, y - 9, end + 44, y + 7), PAPER)
    draw.line([(x, y - 4), (x, y + 2), (end, y + 2), (end, y - 4)], INK)
    _write(image, (end + 6, y - 1), f"{metres} m", 12)


def _status(image: Image.Image, left: int, replay: Replay, drive: Drive, frame: int) -> None:
    """Under a panel: a time line with the unsafe moments on it, the clock, and the latest of those moments."""
    own, draw = min(frame, drive.result.steps), ImageDraw.Draw(image)

    def at(number: int) -> float:
        return left + (_PANEL[0] - 1) * number / replay.last_frame

    draw.rectangle((left, _BOTTOM + 9, at(drive.result.steps), _BOTTOM + 13), painting.PAVED)
    draw.rectangle((left, _BOTTOM + 9, at(own), _BOTTOM + 13), painting.CAR)
    for moment in drive.moments:
        draw.rectangle((at(moment.frame) - 1, _BOTTOM + 4, at(moment.frame) + 1, _BOTTOM + 18), UNSAFE)
    _write(image, (left, _BOTTOM + 34), f"{own * replay.step_seconds:.1f} s")
    _write(image, (left + 100, _BOTTOM + 34), f"{drive.speed[own] * 3.6:.0f} km/h", anchor="rm")
    if past := [moment for moment in drive.moments if moment.frame <= own]:
        words = f"{past[-1].text}, at {past[-1].frame * replay.step_seconds:.1f} s"
        _write(image, (left + _PANEL[0], _BOTTOM + 34), words, anchor="rm")
        if past[-1].frame == own:
            draw.rectangle((left, _TOP, left + _PANEL[0] - 1, _BOTTOM - 1), None, UNSAFE, 3)
    if any(first <= frame <= last for first, last in drive.shocks):
        draw.rectangle((left + 8, _TOP + 8, left + 60, _TOP + 28), painting.SHOCK, INK)
        _write(image, (left + 34, _TOP + 18), "shock", anchor="mm")


def schedule(replay: Replay) -> dict[int, int]:
    """The frames to show, and the milliseconds of each. It pauses on the first unsafe moments and on each ending."""
    drives, last = [side.drive for side in replay.sides if side.drive], replay.last_frame
    pauses = {moment.frame for drive in drives for moment in drive.moments[: _MOST_PAUSES // 2]}
    pauses |= {drive.result.steps for drive in drives}
    frames = sorted({*range(0, last, math.ceil(last / _MOST_FRAMES)), *pauses})
    step_ms = round(1000 * replay.step_seconds / _SPEED_UP)
    times = {a: _PAUSE_MS if a in pauses else min((b - a) * step_ms, 250) for a, b in itertools.pairwise(frames)}
    return times | {last: _END_MS}


def _palette() -> Image.Image:
    """Our colours, and their blends with the backgrounds, for smoothed edges."""
    colours = {name: np.array(ImageColor.getrgb(name)) for name in painting.COLOURS}
    pairs = [(name, PAPER) for name in colours] + [(name, painting.ROUTE) for name in colours]
    pairs += [(painting.TRAFFIC, painting.PAVED), (painting.KERB, painting.GROUND)]
    blends = [(colours[a] * k + colours[b] * (3 - k)) // 3 for a, b in pairs for k in (1, 2)]
    # Pillow matches colours coarsely, and would take a near blend for one of our own.
    blends = [blend for blend in blends if all(abs(blend - colour).max() > 8 for colour in colours.values())]
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.unique([*colours.values(), *blends], axis=0).ravel().tolist())
    return palette


def _camera(painter: Painter, view: View, drive: Drive, frame: int) -> Camera:
    pose = drive.actors[0].pose(frame)
    return Camera(pose[:2], _FOLLOWING) if pose and view == "follow" else painter.whole_route()


def _car(side: Side) -> Track | None:
    return side.drive.actors[0] if side.drive else None


def animate(replay: Replay, view: View = "follow", captions: Captions | None = None) -> bytes:
    background = _background(replay, captions or Captions.of_a_test(replay))
    painter, palette = Painter(replay.road, _PANEL), _palette()
    times, images = schedule(replay), []
    alone = replay.sides[0] is replay.sides[1]  # one drive, from near and from afar
    views: tuple[View, View] = (view, "route" if alone else view)
    for frame in times:
        image = background.copy()
        for number, side in enumerate(replay.sides):
            if drive := side.drive:
                camera, left = _camera(painter, views[number], drive, frame), _left(number)
                panel = painter.paint(camera, drive, None if alone else _car(replay.sides[1 - number]), frame)
                image.paste(panel.reduce(SUPERSAMPLING), (left, _TOP))
                _scale_bar(image, left, camera.scale)
                _status(image, left, replay, drive, frame)
        images.append(image.quantize(palette=palette, dither=Image.Dither.NONE))
    data = io.BytesIO()
    images[0].save(data, "GIF", save_all=True, append_images=images[1:], duration=list(times.values()), loop=0)
    return data.getvalue()
