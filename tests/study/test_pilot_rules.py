"""The rules of P0, d_safe and tuning."""

import itertools
import re
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetgate.federation import jobs
from fleetgate.federation.config import RunConfig
from fleetgate.learn.lppo_lag import next_multiplier
from fleetgate.learn.settings import LagrangianSettings
from fleetgate.scenarios.knobs import KnobEnds
from fleetgate.sim.episode import EpisodeKey, EpisodeResult, count
from fleetgate.study.execution.evaluation import EvaluationResult
from fleetgate.study.pilots import p0, rules
from fleetgate.study.pilots.rules import Rates, Thresholds
from fleetgate.study.pilots.stage import StageInput
from fleetgate.study.plan.pilot_settings import P0Plan, P1Plan, TuningPlan
from fleetgate.study.plan.settings import StudyPlan
from support.driving import SEEDS, SETTINGS

P0, P1, TUNING = P0Plan(), P1Plan(), TuningPlan()
DEFAULTS = Thresholds(0.5, 2.0)
PPO, LAGRANGIAN, FEDPROX, SGDA = rules.grids(TUNING, fedprox=True)


def rates(sr=500, cr=200, v=200):
    """In thousandths."""
    return Rates(*(Fraction(n, 1000) for n in (sr, cr, v)))


def episode(outcome="success", **measures):
    return EpisodeResult("scenario", 0, outcome, False, 0.0, 1, measures)


class Scripted:
    """In a pilot's place: gives each drive the episodes that `script` has for it."""

    def __init__(self, script):
        self.script, self.drives = script, []

    def evaluate(self, what, drives):
        self.drives += drives
        return [EvaluationResult("", self.script(drive), 0.0) for drive in drives]


def driving(**keys):
    return StageInput(StudyPlan.model_validate({"arms": {"E6": {}}, "pilots": {"p0": keys}}), {})


def test_an_episode_is_a_near_miss_only_strictly_within_a_threshold():
    results = [
        episode(min_gap=0.5, min_ttc=1.5),
        episode(min_gap=0.4),
        episode("timeout", min_gap=3.0, min_ttc=0.9),
        episode("collision", min_gap=0.0, min_ttc=0.0),
        episode("offroad", min_gap=0.1),
        episode(),
    ]
    assert rules.rates_at(results, Thresholds(0.5, 1.5)) == (Fraction(3, 6), Fraction(1, 6), Fraction(3, 6))
    assert rules.rates_at(results, Thresholds(0.3, 0.5)).v == Fraction(1, 6)
    assert rules.rates_at(results, Thresholds(1.0, 0.5)).v == Fraction(3, 6)


@pytest.mark.long
def test_one_evaluation_gives_the_rates_that_driving_at_other_thresholds_would():
    def drive(thresholds):
        config = RunConfig(engine="twin", driving=SETTINGS.model_copy(update=thresholds._asdict()))
        keys = [EpisodeKey("validation/01", seed) for seed in SEEDS[:24]]
        return jobs.evaluate(config, config.build_task().initial_model(config.hidden), keys, "twin")

    once, points = drive(DEFAULTS), [Thresholds(0.1, 0.5), DEFAULTS, Thresholds(3.0, 2.0), Thresholds(0.5, 8.0)]
    real = [Rates.of(count(drive(point))) for point in points]
    assert [rules.rates_at(once, point) for point in points] == real
    assert len(set(real)) > 2


@pytest.mark.parametrize(
    ("cr", "v", "faults"),
    [
        (20, 80, []),
        (780, 20, []),
        (100, 700, []),  # in floats, 0.1 + 0.7 is not 0.8
        (20, 79, ["C_ind under 0.1"]),
        (400, 401, ["C_ind over 0.8"]),
        (19, 300, ["CR under 0.02"]),
        (300, 19, ["V under 0.02"]),
    ],
)
def test_the_limits_of_an_informative_cost_are_inclusive(cr, v, faults):
    assert rules.cost_faults(rates(cr=cr, v=v), P0) == faults


def test_thresholds_are_taken_in_order_of_nearness_to_the_defaults():
    measured, order = {Thresholds(*p): rates() for p in itertools.product(P0.d_prox, P0.t_ttc)}, []
    while picked := rules.pick_thresholds(measured, DEFAULTS, P0):
        order.append(picked)
        measured[picked] = rates(v=700)
    # Products of ratios: 1, 4/3, 2 and 2 (the stricter first), 8/3, 4.
    assert order == [(0.5, 2.0), (0.5, 1.5), (1.0, 2.0), (0.5, 1.0), (1.0, 1.5), (1.0, 1.0)]


@pytest.mark.parametrize(
    ("collisions", "t_ttc", "flags"), [(10, 1.5, []), (1, 2.0, ["COST_DEGENERATE"])], ids=["picked", "degenerate"]
)
def test_p0_leaves_the_defaults_only_for_a_pair_that_qualifies(collisions, t_ttc, flags):
    results = [episode("collision")] * collisions + [episode(min_ttc=1.2)] * 10
    results += [episode(min_ttc=1.8)] * (100 - len(results))
    given = driving()
    final = given.final_config()
    outcome = p0._pick_thresholds(given, Scripted(lambda _: results), [(final, None)], final)
    assert (outcome.settings, outcome.flags) == ({"driving.d_prox": 0.5, "driving.t_ttc": t_ttc}, flags)
    assert [row["V"] for row in outcome.tables["Proximity thresholds"][:2]] == [0, 0.1]


def test_the_shock_is_raised_in_amplitude_or_in_length_and_never_both():
    raised = {how: rules.raised_shock(KnobEnds(), P0Plan(raise_shock=how)) for how in ("amplitude", "length", "off")}
    assert raised == {
        "amplitude": {"driving.knobs.shock_steer": 0.3, "driving.knobs.shock_throttle": 0.9},
        "length": {"driving.knobs.shock_steps": 8},
        "off": {},
    }


def disturbed(planned, raised=None, **keys):
    """Of 100 calm episodes 20 collide. The others' collisions are given, and 30 more of them leave the road."""

    def script(drive):
        (end,), stronger = drive.config.clients, drive.config.driving.knobs != KnobEnds()
        collisions = 20 if not end.shock else raised if stronger else planned
        results = [episode("collision")] * collisions + [episode("offroad")] * (30 if end.shock else 0)
        return results + [episode()] * (100 - len(results))

    pilot = Scripted(script)
    return p0._check_disturbance(driving(**keys), pilot, [None]), pilot.drives


@pytest.mark.parametrize(
    ("planned", "raised", "keys", "flags"),
    [
        (25, None, {}, []),
        (15, None, {}, []),
        (24, 25, {}, ["SHOCK_RAISED"]),
        (24, 24, {}, ["SHOCK_RAISED", "D_DIST_WEAK"]),
        (24, None, {"raise_shock": "off"}, ["D_DIST_WEAK"]),
    ],
)
def test_the_shock_is_raised_once_and_only_if_cr_moves_too_little(planned, raised, keys, flags):
    outcome, drives = disturbed(planned, raised, **keys)
    assert outcome.flags == flags
    assert (len(drives), bool(outcome.settings)) == ((2, False) if raised is None else (4, True))


def test_the_two_ends_differ_in_the_disturbance_knobs_alone():
    _, (calm, rough) = disturbed(30)
    assert [drive.config.clients[0].scenario("", "medium").knobs for drive in (calm, rough)] == [
        (k, k, k, 0.5, 0.5, 0.5) for k in (0, 1)
    ]
    assert [key.seed for key in calm.keys] == [key.seed for key in rough.keys]
    assert len(set(calm.keys)) == P0.disturbance_episodes


@pytest.mark.parametrize(
    ("planned", "raised", "words"),
    [
        (12, None, r"lower CR, by 0.080. That meets the rule.* does not support D_dist as a difficulty.*by \+0.220"),
        (19, 18, r"lower CR, by 0.020. That does not support D_dist as a difficulty.*by \+0.280.*a weak component"),
        (19, 30, r"^(?!.*lower CR).*they move CR from 0.200 to 0.300.*C_ind from 0.200 to 0.600"),
    ],
)
def test_the_summary_says_when_disturbances_lower_cr(planned, raised, words):
    assert re.search(words, " ".join(disturbed(planned, raised)[0].summary))


def test_d_safe_is_tried_at_nearest_ranks():
    unsafe = [0.9, 0.1, 0.5, 0.3, 0.7, 0.2, 0.6, 0.4, 0.8, 1.0]
    assert list(rules.candidates(unsafe, P1).items()) == [(0.25, 0.3), (0.4, 0.4), (0.5, 0.5)]


def test_unsafe_rates_are_those_of_training_or_of_scoring():
    rows = [
        {"n_episodes": 20, "collisions": 2, "violations": 3, "train_c_ind": 0.6},
        {"n_episodes": 4, "collisions": 2},
    ]
    assert rules.unsafe_rates(rows, P1) == [0.6]
    assert rules.unsafe_rates(rows, P1Plan(unsafe_rates="scoring")) == [0.25, 0.5]


def test_saturation_is_widespread_from_half_the_clients_at_four_fifths():
    def shares(*clients):
        rows = [{"client_id": c, "lambda_saturation": s} for c, rounds in enumerate(clients) for s in rounds]
        return rules.saturations(rows, 15)

    on, under = [1.0, 9 / 15], [1.0, 8 / 15]
    assert shares(on, under) == [Fraction(4, 5), Fraction(23, 30)]
    assert rules.is_widespread(shares(on, on, under, under), P1)
    assert not rules.is_widespread(shares(on, on, under, under, under), P1)
    assert not rules.is_widespread([], P1)


@given(st.integers(0, 16), st.integers(0, 8), st.integers(0, 8), st.integers(1, 60))
def test_the_greatest_saturation_is_that_of_a_client_that_is_never_safe(eta, d_safe, room, iterations):
    settings = LagrangianSettings(eta=eta / 16, d_safe=d_safe / 8, lambda_max=1 + room / 4)  # all exact as floats
    multiplier, capped = settings.lambda_start, 0
    for _ in range(iterations):
        multiplier = next_multiplier(multiplier, [True], settings)
        capped += multiplier == settings.lambda_max
    assert rules.greatest_saturation(settings, iterations) == Fraction(capped, iterations)


def test_the_grids_are_the_methods():
    assert [grid.arm for grid in (PPO, LAGRANGIAN, FEDPROX, SGDA)] == ["E1p", "E2p", "E3", "E6"]
    assert PPO.points == [(1, 0.5), (1, 2), (3, 0.5), (3, 2), (5, 0.5), (5, 2)]
    assert LAGRANGIAN.points == [(0.005, 5), (0.005, 10), (0.01, 5), (0.01, 10), (0.02, 5), (0.02, 10)]
    assert FEDPROX.points == [(0.001,), (0.01,), (0.1,)]
    assert SGDA.points == [(1, 0.5, 1, 5), (1, 0.5, 2, 10), (2, 1, 1, 5), (2, 1, 2, 10)]
    assert rules.grids(TUNING, fedprox=False) == [PPO, LAGRANGIAN, SGDA]


def test_the_gates_are_inclusive_and_come_before_v():
    measured = {
        (1, 0.5): rates(sr=469, v=0),
        (1, 2): rates(cr=451, v=0),
        (3, 0.5): rates(),
        (3, 2): rates(sr=470, cr=350, v=100),
        (5, 0.5): rates(sr=480, v=100),
        (5, 2): rates(sr=480, v=100),
    }
    assert list(rules.decisions(PPO, measured, rates(), TUNING).values()) == [
        *["SR too low", "C_ind too high", "higher V"],
        *["the same V, lower SR", "chosen", "the same V and SR, stronger"],
    ]
    assert rules.tied_with(PPO, (5, 0.5), measured, rates(), TUNING) == [(5, 2)]
    assert rules.winner(PPO, dict(list(measured.items())[:2]), rates(), TUNING) is None


@pytest.mark.parametrize(
    ("grid", "order"),
    [
        (PPO, [(1, 0.5), (2, 0.5), (1, 2), (2.5, 0.5), (3, 0.5)]),  # by the sum, and only then by lambda2
        (LAGRANGIAN, [(0.005, 5), (0.005, 10), (0.01, 5)]),  # by eta, never by a sum
        (FEDPROX, FEDPROX.points),
        (SGDA, SGDA.points),
    ],
)
def test_a_tie_goes_to_the_weaker_point(grid, order):
    for place, weakest in enumerate(order):
        assert rules.winner(grid, dict.fromkeys(order[place:][::-1], rates()), rates(), TUNING) == weakest


def test_sgda_goes_by_cr_where_the_others_go_by_v():
    results = [rates(cr=200, v=100), rates(cr=100, v=200)]
    for grid, best in ((PPO, 0), (LAGRANGIAN, 0), (FEDPROX, 0), (SGDA, 1)):
        assert rules.winner(grid, dict(zip(grid.points, results, strict=False)), rates(), TUNING) == grid.points[best]


@given(
    st.lists(st.tuples(*(st.sampled_from(range(low, low + 61, 10)) for low in (450, 190, 180))), min_size=6, max_size=6)
)
def test_the_winner_is_what_is_left_by_each_step_of_the_rule_in_turn(counts):
    results = dict(zip(PPO.points, counts, strict=True))
    left = [point for point, (sr, cr, v) in results.items() if sr >= 470 and cr + v <= 450]
    for step in (lambda p: results[p][2], lambda p: -results[p][0], sum, lambda p: p[0]):
        left = [point for point in left if step(point) == min(map(step, left))]
    best = rules.winner(PPO, {point: rates(*n) for point, n in results.items()}, rates(), TUNING)
    assert [best] == (left or [None])
