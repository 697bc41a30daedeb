"""One step of the twin, in MetaDrive's order, and the loop that plays an episode with the policy inside."""

import math

import numpy as np
from numpy.typing import NDArray

from fleetgate.core.arrays import Array, Record
from fleetgate.core.jit import helper, inlined, kernel
from fleetgate.core.simd import LANES
from fleetgate.policy.actor import Policy, add_noise, mean_action, remember
from fleetgate.sim.driving import rules
from fleetgate.sim.driving.footprints import norm
from fleetgate.sim.driving.scene import RUNNING, Scene
from fleetgate.sim.driving.vehicles import overtake_timer
from fleetgate.sim.twin import contacts, dynamics, traffic
from fleetgate.sim.twin.navigation import along, aside, current_section, locate
from fleetgate.sim.twin.road_network import RoadNetwork
from fleetgate.sim.twin.sensors import observe
from fleetgate.sim.twin.world import World

_ARRIVAL_RANGE = 5.0  # metres either side of the route's end


@inlined
def _has_arrived(network: RoadNetwork, ego: Record, pilot: Record) -> bool:
    final = network.sections[network.routes[pilot.route_end - 1]]
    lane, width = network.lanes[final.first_lane + final.lanes - 1], network.lanes[pilot.lane].width
    across = (0.5 - current_section(network, pilot).lanes) * width <= aside(lane, ego.x, ego.y) <= width / 2
    return bool(across and abs(along(lane, ego.x, ego.y) - lane.length) < _ARRIVAL_RANGE)


@helper
def _report_ego(network: RoadNetwork, scene: Scene, world: World, turned: float) -> None:
    ego, pilot, state, tally = scene.actors[0], world.pilots[0], scene.state[0], world.tally[0]
    cursor, reference = pilot.cursor, network.lanes[current_section(network, pilot).first_lane]
    locate(network, ego, pilot)
    here = along(reference, ego.x, ego.y)
    state.progress += here - tally.last_along
    if pilot.cursor != cursor:
        here = along(network.lanes[current_section(network, pilot).first_lane], ego.x, ego.y)
    tally.last_along = here
    state.arrived = _has_arrived(network, ego, pilot)
    body = contacts.true_footprint(scene.actors, world, 0)
    state.offroad = not pilot.on_lane or contacts.touches_line(network.lines, world, body)
    observe(network, scene, world, turned)


@kernel
def report(network: RoadNetwork, scene: Scene, world: World) -> None:
    """From the vehicles' motion, write the scene: actors, flags and observation."""
    turned = world.motion[0].seen_heading[0] - world.pilots[0].heading
    for i in range(world.tally[0].awake):
        actor, pilot, motion, k = scene.actors[i], world.pilots[i], world.motion[i // LANES], i % LANES
        actor.x, actor.y = motion.seen_x[k], motion.seen_y[k]
        actor.cos, actor.sin = motion.seen_cos[k], motion.seen_sin[k]
        actor.vx, actor.vy = motion.vx[k], motion.vy[k]
        pilot.speed, pilot.heading = norm(actor.vx, actor.vy), motion.seen_heading[k]
        if pilot.moving:
            locate(network, actor, pilot)
            if not pilot.on_lane:  # MetaDrive removes traffic that leaves the road
                actor.present = pilot.moving = False
                dynamics.set_controls(motion, world.chassis[i // LANES], k, 0.0, -1.0, scene.vehicles[i])
    _report_ego(network, scene, world, turned)


@kernel
def reset(network: RoadNetwork, scene: Scene, world: World) -> None:
    """`world` must be all zeros."""
    for i in range(len(world.motion) * LANES):
        motion, k = world.motion[i // LANES], i % LANES
        motion.height[k], motion.cos[k] = dynamics.resting_height(world.chassis[i // LANES], k), 1.0
    for i in range(len(world.pilots)):
        actor, vehicle, pilot = scene.actors[i], scene.vehicles[i], world.pilots[i]
        motion, k = world.motion[i // LANES], i % LANES
        motion.x[k] = motion.seen_x[k] = actor.x
        motion.y[k] = motion.seen_y[k] = actor.y
        motion.cos[k] = motion.seen_cos[k] = actor.cos
        motion.sin[k] = motion.seen_sin[k] = actor.sin
        motion.heading[k] = motion.seen_heading[k] = vehicle.heading
        dynamics.set_controls(motion, world.chassis[i // LANES], k, 0.0, 0.0, vehicle)
        lane = network.lanes[vehicle.lane]
        pilot.lane, pilot.cursor, pilot.route_end, pilot.target = vehicle.lane, lane.route_start, lane.route_end, -1
        pilot.heading, pilot.target_speed = motion.heading[k], traffic.NORMAL_SPEED
        pilot.overtake_timer = overtake_timer(vehicle.driver_seed, 0, int(traffic.OVERTAKE_EVERY))
        locate(network, actor, pilot)
    world.chassis[0].grip[0] *= scene.rules[0].friction
    world.tally[0].awake, world.tally[0].listed_x = 1, math.inf
    report(network, scene, world)


@inlined
def _start_due_traffic(network: RoadNetwork, scene: Scene, world: World) -> None:
    """A block's vehicles stand still until the ego enters the section before that block."""
    tally = world.tally[0]
    block = tally.blocks_started
    if block < len(network.triggers) and network.lanes[world.pilots[0].lane].section == network.triggers[block]:
        tally.blocks_started += 1
        for i in range(1, len(world.pilots)):
            if scene.vehicles[i].block == block:
                world.pilots[i].moving, tally.awake = True, max(tally.awake, i + 1)


@kernel
def advance(network: RoadNetwork, scene: Scene, world: World) -> None:
    state, tally = scene.state[0], world.tally[0]
    state.collided = False
    _start_due_traffic(network, scene, world)
    dynamics.set_controls(world.motion[0], world.chassis[0], 0, state.applied[0], state.applied[1], scene.vehicles[0])
    for i in range(1, tally.awake):
        if world.pilots[i].moving:
            steering, throttle = traffic.drive(network, scene, world.pilots, i)
            controls = min(max(steering, -1.0), 1.0), max(throttle, -1.0)
            dynamics.set_controls(
                world.motion[i // LANES], world.chassis[i // LANES], i % LANES, *controls, scene.vehicles[i]
            )
    pairs = contacts.list_pairs(scene.actors, world)
    for _ in range(dynamics.SUBSTEPS):
        for group in range((tally.awake + LANES - 1) // LANES):
            dynamics.substep(world.motion[group], world.chassis[group])
        if pairs:
            contacts.resolve_pairs(scene, world, pairs)
    report(network, scene, world)


@kernel
def autopilot(network: RoadNetwork, scene: Scene, world: World) -> tuple[float, float]:
    world.pilots[0].overtake_timer = 0
    return traffic.drive(network, scene, world.pilots, 0)


@kernel
def play(
    network: RoadNetwork,
    scene: Scene,
    world: World,
    policy: Policy,
    noise: tuple[int, int],
    seen: Array,
    observations: Array,
    features: Array,
    actions: Array,
    rewards: NDArray[np.float64],
    proximity: NDArray[np.bool_],
) -> int:
    """Until the episode ends or `rewards` is full. Returns the number of steps.

    If there is room for `observations`, actions are sampled, from the seed and step in `noise`, and both are kept.
    So are the policy's features, if `features` has columns. `seen` is the scene's observation, or a copy with the
    policy's history after it.
    """
    state, sampling = scene.state[0], len(observations) > 0
    for step in range(len(rewards)):
        action = actions[step if sampling else 0]
        mean_action(policy, seen, action)
        if sampling:
            add_noise(policy.sigma, noise[0], noise[1] + step, action)
            for i in range(len(seen)):
                observations[step, i] = seen[i]
            for i in range(features.shape[1]):
                features[step, i] = policy.features[i]
        rules.before_step(scene, np.float64(action[0]), np.float64(action[1]))
        advance(network, scene, world)
        rules.after_step(scene)
        if policy.history_size:
            remember(seen, action, seen[len(scene.observation) :])
            for i in range(len(scene.observation)):
                seen[i] = scene.observation[i]
        rewards[step], proximity[step] = state.reward, state.depth > 0
        if state.outcome != RUNNING:
            return step + 1
    return len(rewards)
