"""Generating MetaDrive maps, and reading from them what the episode's planners need."""

import itertools
import math
from collections import deque
from functools import lru_cache
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import shapely
from metadrive.component.algorithm.BIG import BIG
from metadrive.component.lane.circular_lane import CircularLane
from metadrive.component.map.pg_map import PGMap
from metadrive.component.navigation_module.node_network_navigation import NodeNetworkNavigation
from metadrive.component.pgblock.first_block import FirstPGBlock
from metadrive.component.pgblock.pg_block import PGBlock
from metadrive.component.road_network.node_road_network import NodeRoadNetwork
from metadrive.constants import PGLineType
from metadrive.manager.traffic_manager import PGTrafficManager

from fleetgate.core.arrays import Records, table
from fleetgate.core.errors import InputError
from fleetgate.scenarios.maps import MapId, Recipe, recipes
from fleetgate.sim.driving.road import BLOCK, SLOT, Road, Route

MAX_GENERATOR_STEPS = 200
_EGO_LONGITUDE = 5.0
_SAMPLE_METRES = 2
_LaneNumbers = dict[tuple[str, str, int], int]


class ImpossibleMapError(InputError):
    pass


class _RoadNetwork(NodeRoadNetwork):
    def shortest_path(self, start: tuple[str, str, int], goal: str) -> list[str]:
        """Breadth first, like MetaDrive's own, which breaks ties by string hash and so by process."""
        paths, seen = deque([[start[0]]]), {start[0]}
        while paths:
            path = paths.popleft()
            for node in sorted(self.graph.get(path[-1], {}).keys() - seen):
                if node == goal:
                    return [*path, node]
                seen.add(node)
                paths.append([*path, node])
        return []


class _BoundedMap(PGMap):
    def _generate(self) -> None:
        """MetaDrive's search, with a limit: on an impossible sequence it would backtrack for ever."""
        self.road_network = _RoadNetwork()
        config, core = self._config, self.engine
        search = BIG(
            config["lane_num"],
            config["lane_width"],
            self.road_network,
            core.worldNP,
            core.physics_world,
            exit_length=config["exit_length"],
            random_seed=config["seed"],
        )
        search.block_num, search._block_sequence = (len(config["config"]) + 1, FirstPGBlock.ID + config["config"])
        with mock.patch.object(PGBlock, "_construct_broken_line"):  # touching one means nothing
            done = any(search.big_helper_func() for _ in range(MAX_GENERATOR_STEPS))
        self.blocks = search.blocks
        search.destroy()
        if not done:
            for block in self.blocks:
                block.destroy()
            raise ImpossibleMapError(f"MetaDrive cannot lay out the blocks {config['config']}")
        self.road_network.after_init()

    def __del__(self) -> None:
        """MetaDrive's logs a line, which fails noisily while Python shuts down."""


class BuiltMap(NamedTuple):
    recipe: Recipe
    native: Any
    lanes: list[Any]  # by number
    road: Road


def _cache_coordinates(lane: Any) -> None:
    """A step asks a bend for the same vehicle's coordinates several times."""
    if isinstance(lane, CircularLane):
        compute = lru_cache(8)(lane.local_coordinates)
        lane.local_coordinates = lambda position: compute((position[0], position[1]))


def generate(core: Any, recipe: Recipe) -> BuiltMap:
    config = core.global_config["map_config"].get_dict() | {"config": recipe.blocks, "seed": recipe.seed}
    native = _BoundedMap(map_config=config)
    first_lanes = native.road_network.graph[FirstPGBlock.NODE_1][FirstPGBlock.NODE_2]
    roads = route_roads(native, first_lanes[0], recipe.seed)
    if _is_barred(native, roads):
        native.destroy()
        raise ImpossibleMapError(f"MetaDrive lays a solid line across the route of {recipe.blocks}")
    lanes = [lane for ends in native.road_network.graph.values() for road in ends.values() for lane in road]
    for lane in lanes:
        _cache_coordinates(lane)
    numbers = {lane.index: number for number, lane in enumerate(lanes)}
    ego_slots = table(SLOT, [_slot(lane, _EGO_LONGITUDE, numbers) for lane in first_lanes])
    return BuiltMap(recipe, native, lanes, Road(_route(native, roads), ego_slots, *_traffic_slots(native, numbers)))


def build(core: Any, map_id: MapId) -> BuiltMap:
    for recipe in recipes(map_id):
        try:
            return generate(core, recipe)
        except ImpossibleMapError:
            continue
    raise ImpossibleMapError(f"MetaDrive finds no way to lay out the road {map_id.road or map_id}")


def _slot(lane: Any, longitude: float, numbers: _LaneNumbers) -> dict[str, Any]:
    (x, y), heading = lane.position(longitude, 0), lane.heading_theta_at(longitude)
    return {"lane": numbers[lane.index], "longitude": longitude, "x": x, "y": y, "heading": heading}


def _traffic_slots(native: Any, numbers: _LaneNumbers) -> tuple[Records, Records]:
    spacing = PGTrafficManager.VEHICLE_GAP
    slots: list[dict[str, Any]] = []
    blocks = []
    for block in native.blocks[1:]:
        lanes = [lane for road in block.get_intermediate_spawn_lanes() for lane in road]
        own = [_slot(lane, i * spacing, numbers) for lane in lanes for i in range(int(lane.length / spacing))]
        capacity = math.floor(sum(lane.length for lane in lanes) / spacing)
        blocks.append({"first_slot": len(slots), "slots": len(own), "capacity": capacity})
        slots += own
    return table(SLOT, slots), table(BLOCK, blocks)


def route_roads(native: Any, first_lane: Any, seed: int) -> list[list[Any]]:
    """The lanes of each road that a vehicle follows from this lane to its destination."""
    goal = NodeNetworkNavigation.auto_assign_task(native, first_lane.index, None, seed)
    nodes = native.road_network.shortest_path(first_lane.index, goal)
    nodes = nodes if len(nodes) > 2 else first_lane.index[:2]
    return [native.road_network.graph[start][end] for start, end in itertools.pairwise(nodes)]


def _is_barred(native: Any, roads: list[list[Any]]) -> bool:
    """After some turns MetaDrive builds a ramp across the carriageway, which no driver can then pass."""
    lines = native.get_boundary_line_vector(_SAMPLE_METRES).values()
    solid = [line["polyline"] for line in lines if "SOLID" in line["type"] and len(line["polyline"]) > 1]
    centres = [lane.get_polyline(_SAMPLE_METRES) for lanes in roads for lane in lanes]
    return bool(shapely.MultiLineString(solid).intersects(shapely.MultiLineString(centres)))


def _route(native: Any, roads: list[list[Any]]) -> Route:
    left_edge, right_edge, heading, has_kerb, numbers = [], [], [], [], []
    block_of = {
        (start, end): number
        for number, block in enumerate(native.blocks)
        for start, ends in block.block_network.graph.items()
        for end in ends
    }
    length = 0.0
    for lanes in roads:
        lane = lanes[0]
        for metre in range(math.ceil(length), math.ceil(length + lane.length)):
            left_edge.append(tuple(lane.position(metre - length, -0.5 * lane.width)))
            right_edge.append(tuple(lane.position(metre - length, (len(lanes) - 0.5) * lane.width)))
            heading.append(lane.heading_theta_at(metre - length))
            has_kerb.append(lanes[-1].line_types[1] == PGLineType.SIDE)
            numbers.append(block_of[lane.index[:2]])
        length += float(lane.length)
    blocks = np.array([[ord(native.blocks[number].ID) for number in numbers], numbers], np.uint8)
    return Route(length, np.array(left_edge), np.array(right_edge), np.array(heading), np.array(has_kerb), *blocks)
