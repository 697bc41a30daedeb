"""Map banks: one for each namespace and role, split by the number of complex blocks."""

import math
from collections.abc import Iterator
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
_RECIPES = 16


class MapId(NamedTuple):
    bank: int
    bottleneck: bool
    complex_blocks: int
    number: int


class Recipe(NamedTuple):
    """What MetaDrive needs to generate a map."""

    blocks: str
    seed: int


def episode_map(scenario: DrivingScenario, seed: int, maps_per_stratum: int) -> MapId:
    """Draw the number of complex blocks from Binomial(3, geometry), then a map of that stratum."""
    *blocks, number = draws.uniform(seed, Component.MAP, BLOCKS + 1).tolist()
    complex_blocks = sum(draw < scenario.knobs.geometry for draw in blocks)
    return MapId(owner_tag(seed), scenario.shift.bottleneck, complex_blocks, int(number * maps_per_stratum))


def map_chances(scenario: DrivingScenario, seed: int, maps_per_stratum: int) -> dict[MapId, float]:
    """Every map that the scenario can draw from the bank of this seed, with its chance."""
    level = scenario.knobs.geometry
    strata = [math.comb(BLOCKS, k) * level**k * (1 - level) ** (BLOCKS - k) for k in range(BLOCKS + 1)]
    return {
        MapId(owner_tag(seed), scenario.shift.bottleneck, k, number): chance / maps_per_stratum
        for k, chance in enumerate(strata)
        if chance > 0
        for number in range(maps_per_stratum)
    }


def recipes(map_id: MapId) -> Iterator[Recipe]:
    """A map is the first of these that MetaDrive can lay out. No two maps share a seed."""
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
        yield Recipe("".join(blocks), seed)
