"""An episode's state as flat arrays: all that the rules and an engine exchange."""

from typing import NamedTuple

from fleetgate.core.arrays import Record, Records, record
from fleetgate.core.jit import inlined
from fleetgate.scenarios.cars import MAX_DELAY
from fleetgate.sim.driving.footprints import Footprint, Shape, footprint, reach, within
from fleetgate.sim.episode import Observation, Outcome

START_CLEARANCE = 1.0  # metres between any two actors as they appear

RUNNING, SUCCESS, COLLISION, OFFROAD, TIMEOUT = range(5)
OUTCOMES: tuple[Outcome | None, ...] = (None, "success", "collision", "offroad", "timeout")

RULES = record(
    "d_prox t_ttc progress_reward arrival_reward comfort_penalty rho shock_chance friction observation_noise",
    ints="horizon shock_steps delay",
    # Each for steering, then throttle.
    bias=("<f8", 2),
    noise=("<f8", 2),
    shock=("<f8", 2),
)
STATE = record(
    # An engine sets `progress`, in metres along the route, and the three flags.
    "progress last_progress last_x last_y reward depth graded_cost path_length effort min_gap min_ttc",
    ints="seed steps outcome shock_ends",
    flags="collided arrived offroad",
    command=("<f8", 2),
    delayed=("<f8", 2 * MAX_DELAY),  # a ring of the commands that are on their way
    applied=("<f8", 2),  # the command that has arrived, with its disturbance, for the engine
    noise=("<f8", 2),
    shock=("<f8", 2),
)
ACTOR = record("x y cos sin vx vy half_length half_width radius reach", flags="present")
VEHICLE = record("longitude heading engine_force brake_force", ints="kind lane block driver_seed")
PERSON = record("speed set_off_at travelled", ints="points leg waited", flags="under_way")
PATH_POINT = record("x y distance")


class Scene(NamedTuple):
    rules: Records  # one
    state: Records  # one
    actors: Records  # the ego, the traffic by block, then the people
    vehicles: Records  # as they start, in the same order
    people: Records
    paths: Records  # a row of points for each person
    observation: Observation  # an engine writes it, and the rules add noise


@inlined
def add_to_world(actor: Record, shape: Shape) -> None:
    actor.half_length, actor.half_width, actor.radius = shape
    actor.reach, actor.present = reach(shape), True


@inlined
def may_be_within(a: Record, b: Record, distance: float) -> bool:
    """Most pairs of actors are far apart, and cost this one comparison."""
    dx, dy, limit = a.x - b.x, a.y - b.y, a.reach + b.reach + distance
    return bool(dx * dx + dy * dy < limit * limit)


@inlined
def is_clear(place: Footprint, actors: Records, distance: float) -> bool:
    for i in range(len(actors)):  # noqa: SIM110
        if actors[i].present and within(place, footprint(actors[i]), distance):
            return False
    return True
