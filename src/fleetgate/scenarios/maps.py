"""Map banks: one for each namespace and role, split by the number of complex blocks, or by a client's own roads."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from fleetgate.scenarios import draws
from fleetgate.scenarios.draws import Component
from fleetgate.scenarios.knobs import DrivingScenario
from fleetgate.scenarios.streams import owner_tag

BLOCKS = 3
SIMPLE_BLOCKS = "SC"
COMPLEX_BLOCKS = "XTOrR"
BOTTLENECK = "yY"
MAX_MAPS_PER_STRATUM = 2**12
MAX_ROADS, MAX_ROAD_BLOCKS = 16, 8
_FIRST_LANES, _MOST_LANES = 3, 5  # MetaDrive's
_RECIPES = 16


class MapId(NamedTuple):
    bank: int
    bottleneck: bool
    complex_blocks: int
    number: int
    road: str = ""  # its blocks, where they are not drawn


class Recipe(NamedTuple):
    """What MetaDrive needs to generate a map."""

    blocks: str
    seed: int


def checked_road(road: str) -> str:
    """Refuses what no search could lay out. Raises ValueError, as a config's validators do."""
    known = SIMPLE_BLOCKS + COMPLEX_BLOCKS + BOTTLENECK
    if not 1 <= len(road) <= MAX_ROAD_BLOCKS:
        raise ValueError(f"a road has 1 to {MAX_ROAD_BLOCKS} blocks")
    lanes = _FIRST_LANES  # the fewest that it can have
    for block in road:
        if block not in known:
            raise ValueError(f"{block!r} is no block; they are {', '.join(known)}")
        lanes = max(lanes + {"y": -2, "Y": 1}.get(block, 0), 1)
        if lanes > _MOST_LANES:
            raise ValueError(f"each Y adds a lane to the first {_FIRST_LANES}, and a road has at most {_MOST_LANES}")
    return road


def geometry_of(roads: Sequence[str]) -> float:
    """The share of blocks that are neither straights nor bends."""
    return fmean(fmean(block not in SIMPLE_BLOCKS for block in road) for road in roads)


def episode_map(scenario: DrivingScenario, seed: int, maps_per_stratum: int) -> MapId:
    """Draw the number of complex blocks from Binomial(3, geometry), then a map of that stratum."""
    *blocks, number = draws.uniform(seed, Component.MAP, BLOCKS + 1).tolist()
    if roads := scenario.shift.roads:
        return MapId(owner_tag(seed), False, 0, int(number * maps_per_stratum), roads[int(blocks[0] * len(roads))])
    complex_blocks = sum(draw < scenario.knobs.geometry for draw in blocks)
    return MapId(owner_tag(seed), scenario.shift.bottleneck, complex_blocks, int(number * maps_per_stratum))


def map_chances(scenario: DrivingScenario, seed: int, maps_per_stratum: int) -> dict[MapId, float]:
    """Every map that the scenario can draw from the bank of this seed, with its chance."""
    if roads := scenario.shift.roads:
        return {
            MapId(owner_tag(seed), False, 0, number, road): roads.count(road) / len(roads) / maps_per_stratum
            for road in roads
            for number in range(maps_per_stratum)
        }
    level = scenario.knobs.geometry
    strata = [math.comb(BLOCKS, k) * level**k * (1 - level) ** (BLOCKS - k) for k in range(BLOCKS + 1)]
    return {
        MapId(owner_tag(seed), scenario.shift.bottleneck, k, number): chance / maps_per_stratum
        for k, chance in enumerate(strata)
        if chance > 0
        for number in range(maps_per_stratum)
    }


def recipes(map_id: MapId) -> Iterator[Recipe]:
    """A map is the first of these that MetaDrive can lay out. No two banks share a seed."""
    stratum = (map_id.bank * 2 + map_id.bottleneck) * (BLOCKS + 1) + map_id.complex_blocks
    first = (stratum * MAX_MAPS_PER_STRATUM + map_id.number) * _RECIPES
    for seed in range(first, first + _RECIPES):
        *kinds, place = draws.uniform(seed, Component.BLOCKS, BLOCKS + 1).tolist()
        blocks = []
        for rank, kind in zip(draws.permutation(seed, Component.BLOCKS, BLOCKS, entity=1), kinds, strict=True):
            choices = COMPLEX_BLOCKS if rank < map_id.complex_blocks else SIMPLE_BLOCKS
            blocks.append(choices[int(kind * len(choices))])
        if map_id.bottleneck:
            blocks.insert(int(place * (BLOCKS + 1)), BOTTLENECK)
        yield Recipe(map_id.road or "".join(blocks), seed)
