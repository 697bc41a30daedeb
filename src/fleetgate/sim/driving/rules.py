"""What happens before and after each step of an engine: disturbances and people, then events and reward."""

import math

from fleetgate.core.arrays import Record, Records
from fleetgate.core.jit import helper, inlined, kernel
from fleetgate.sim.driving.disturbance import add_sensor_noise, next_disturbance
from fleetgate.sim.driving.footprints import footprint, gap, norm, point_meets_circle, separation, time_to_collision
from fleetgate.sim.driving.people import advance_people
from fleetgate.sim.driving.scene import COLLISION, OFFROAD, RUNNING, SUCCESS, TIMEOUT, Scene, may_be_within

_CREEP_SPEED = 0.5  # m/s


@inlined
def _clip(value: float) -> float:
    return min(max(value, -1.0), 1.0)


@kernel
def before_step(scene: Scene, steering: float, throttle: float) -> None:
    rules, state, ego = scene.rules[0], scene.state[0], scene.actors[0]
    command, disturbance = (_clip(steering), _clip(throttle)), next_disturbance(rules, state)
    state.reward = 0.0
    for channel in range(2):
        state.reward -= rules.comfort_penalty * (command[channel] - state.command[channel]) ** 2
        state.effort += command[channel] ** 2
        state.command[channel] = command[channel]
        arrived = command[channel]
        if rules.delay:
            place = 2 * (state.steps % rules.delay) + channel
            arrived, state.delayed[place] = state.delayed[place], arrived
        state.applied[channel] = _clip(arrived + disturbance[channel])
    state.last_progress, state.last_x, state.last_y = state.progress, ego.x, ego.y
    advance_people(scene)


@inlined
def _outcome(rules: Record, state: Record, ego: Record) -> int:
    """In one step a collision beats arrival, and arrival beats leaving the road."""
    if state.collided:
        return COLLISION
    if state.arrived:
        return SUCCESS
    # A braked car creeps backwards, in time off the start of the road. That is no driver's fault.
    if state.offroad and not (state.progress < 0 and norm(ego.vx, ego.vy) < _CREEP_SPEED):
        return OFFROAD
    return TIMEOUT if state.steps >= rules.horizon else RUNNING


@helper
def _proximity_depth(rules: Record, state: Record, actors: Records) -> float:
    """The deeper of 1 - gap / d_prox and 1 - TTC / t_ttc, floored at 0. Also tracks the minima."""
    ego = actors[0]
    # Anything beyond these is neither an event nor a new minimum.
    least_gap, least_ttc = max(state.min_gap, rules.d_prox), max(state.min_ttc, rules.t_ttc)
    for i in range(1, len(actors)):
        other = actors[i]
        if not other.present:
            continue
        if may_be_within(ego, other, least_gap) and separation(footprint(ego), footprint(other)) < least_gap:
            least_gap = min(least_gap, gap(footprint(ego), footprint(other)))
        dx, dy, vx, vy = other.x - ego.x, other.y - ego.y, other.vx - ego.vx, other.vy - ego.vy
        if point_meets_circle(dx, dy, vx, vy, ego.reach + other.reach) < least_ttc:
            least_ttc = min(least_ttc, time_to_collision(footprint(ego), footprint(other)))
    state.min_gap, state.min_ttc = min(state.min_gap, least_gap), min(state.min_ttc, least_ttc)
    depth: float = max(1 - least_gap / rules.d_prox, 1 - least_ttc / rules.t_ttc, 0.0)
    return depth


@kernel
def after_reset(scene: Scene) -> None:
    state = scene.state[0]
    state.min_gap = state.min_ttc = math.inf
    add_sensor_noise(scene.observation, scene.rules[0].observation_noise, state.seed, state.steps)


@kernel
def after_step(scene: Scene) -> None:
    rules, state, ego = scene.rules[0], scene.state[0], scene.actors[0]
    state.steps += 1
    state.outcome = _outcome(rules, state, ego)
    # Progress is signed, so creeping backwards under the brake earns nothing.
    state.reward += rules.progress_reward * (state.progress - state.last_progress)
    state.reward += rules.arrival_reward * (state.outcome == SUCCESS)
    state.depth = _proximity_depth(rules, state, scene.actors)
    state.graded_cost += 1.0 if state.outcome in (COLLISION, OFFROAD) else state.depth
    state.path_length += norm(ego.x - state.last_x, ego.y - state.last_y)
    add_sensor_noise(scene.observation, rules.observation_noise, state.seed, state.steps)
