"""The round's decisions, on the driving task's suites, with a scripted fleet and evaluator.

A model is known by its first parameter: prev is 0, and client i sends i + 1.
"""

from dataclasses import replace

import numpy as np
import pytest

from fleetgate.aggregate.bounds import CHANNELS
from fleetgate.aggregate.check import Check, Update
from fleetgate.core.errors import RunFailedError
from fleetgate.federation.config_file import load_config
from fleetgate.federation.interfaces import Contribution
from fleetgate.federation.progress import Progress
from fleetgate.federation.round import Federation
from fleetgate.federation.schedule import schedule
from fleetgate.federation.server import recording
from fleetgate.federation.server.state import ServerState
from fleetgate.sim.episode import EpisodeResult
from fleetgate.sim.jump import JumpTask

TEMPLATE = JumpTask(1).initial_model(2)
AVG, TUNING = 2.5, 100.0
FAIR = [(20, 2, 3), (15, 5, 5), (18, 3, 6), (8, 9, 8)]


def model(mark):
    return TEMPLATE.with_parameters({name: np.full_like(x, mark) for name, x in TEMPLATE.parameters.items()})


def mark(model):
    return float(model.parameters["log_std"][0])


def name(model):
    return "ft" if mark(model) >= TUNING else {0: "prev", AVG: "avg"}.get(mark(model), "agg")


class Script:
    def __init__(self, *overrides, rewards=None, counts=FAIR, tuning=TUNING, telemetry=None):
        self.config = load_config(None, "protocol", ["clients=4", *overrides])
        self.task = self.config.build_task()
        self.difficulty = {s.name: s.difficulty for suite in self.task.suites().values() for s in suite.scenarios}
        self.rewards, self.counts, self.tuning, self.telemetry = rewards or {}, counts, tuning, telemetry or {}
        self.calls = []

    def play(self, t=0, state=None, **parts):
        progress = Progress(self.config, 0, lambda _: None)
        federation = Federation(self.config, replace(self.config.find_arm(), **parts), self, self, progress)
        played = federation.play_round(t, replace(state or ServerState(model(0)), model=model(0)))
        self.flags = recording.flags(played, self.config, schedule(self.config))
        return played

    def left_out(self):
        return {}

    def train(self, round_, previous, on_steps, absent_since, corrections=()):
        return [
            Contribution(
                i,
                Update(
                    model(i + 1).parameters, {c: n / 25 for c, n in zip(CHANNELS, counts, strict=True)}, s.difficulty
                ),
                self.telemetry,
                1,
                False,
            )
            for i, (counts, s) in enumerate(zip(self.counts, self.task.clients(), strict=True))
            if counts
        ]

    def evaluate(self, model, episodes, engine, on_episode):
        self.calls.append((name(model), list(episodes)))
        return [self.result(model, key) for key in episodes]

    def result(self, model, key):
        luck, d = key.seed % 25 / 25, self.difficulty[key.scenario]
        outcome = "collision" if luck < 0.4 * d else "offroad" if luck < 0.7 * d else "success"
        return EpisodeResult(*key, outcome, False, self.rewards.get(name(model), 20.0), 1)

    def finetune(self, chosen, episodes):
        self.calls.append((f"tune {name(chosen)}", list(episodes)))
        return model(mark(chosen) + self.tuning), [self.result(chosen, key) for key in episodes]


@pytest.mark.parametrize(
    ("rewards", "label", "tuned", "published", "flag"),
    [
        ({}, "ACCEPT", "agg", "ft", "FT_APPLIED"),
        ({"ft": 0}, "ACCEPT", "agg", "agg", "FT_ROLLBACK"),
        ({"agg": 0}, "FALLBACK", "avg", "ft", "FT_APPLIED"),
        ({"agg": 0, "ft": 0}, "FALLBACK", "avg", "avg", "FT_ROLLBACK"),
        ({"agg": 0, "avg": 0}, "REVERT", "prev", "ft", "FT_APPLIED"),
        ({"agg": 0, "avg": 0, "ft": 0}, "REVERT", "prev", "prev", "FT_ROLLBACK"),
        # eps_r is 1. Each step is within it, but the two together are not.
        ({"agg": 19.3, "ft": 18.6}, "ACCEPT", "agg", "agg", "FT_ROLLBACK"),
    ],
)
def test_every_label_with_and_without_fine_tuning(rewards, label, tuned, published, flag):
    script = Script(rewards=rewards)
    played = script.play()
    assert (played.decision.label, name(played.state.model), script.flags) == (label, published, [flag])
    assert f"tune {tuned}" in dict(script.calls)


def test_the_candidates_are_the_two_weighted_sums():
    played = Script().play()
    assert mark(played.decision.models["agg"]) == pytest.approx(played.weights.weights @ [1, 2, 3, 4])
    assert mark(played.decision.models["avg"]) == AVG


class CapAtTheLastMean(Check):
    def review(self, updates, starts, state):
        assert [start["log_std"][0] for start in starts.values()] == [0] * len(updates)
        cap = state.get("cap", np.inf)
        state["cap"] = np.mean([update.parameters["log_std"] for update in updates.values()], axis=0)
        state["order"] = list(updates)
        capped = {id_: model(np.minimum(update.parameters["log_std"], cap)[0]) for id_, update in updates.items()}
        return {id_: update._replace(parameters=capped[id_].parameters) for id_, update in updates.items()}


def test_a_check_changes_the_uploads_by_a_state_that_is_stored_with_the_round():
    checks = (CapAtTheLastMean(),)
    first = Script().play(checks=checks)
    assert mark(first.decision.models["avg"]) == AVG
    restored = ServerState.restored(model(0), *first.state.stored(4))
    assert restored.parts["checks"]["order"] == [0, 1, 2, 3]
    second = Script().play(1, restored, checks=checks)
    assert mark(second.decision.models["avg"]) == (1 + 2 + AVG + AVG) / 4


def test_a_collapse_bars_the_aggregate_though_it_is_tested_and_passes():
    script = Script(counts=[(25, 0, 0), *[(0, 25, 0)] * 3])
    played = script.play()
    assert (played.decision.label, script.flags) == ("FALLBACK", ["WEIGHT_COLLAPSE", "FT_APPLIED"])
    assert played.decision.verdicts["agg"].passed
    assert played.weights.weights[0] > 0.99


def test_a_non_finite_fine_tune_is_rolled_back_on_the_same_budget():
    script = Script(tuning=np.nan)
    played = script.play()
    assert (name(played.state.model), script.flags) == ("agg", ["FT_ROLLBACK"])
    assert sum(len(episodes) for _, episodes in script.calls[1:]) == 4 * 48 + 4


@pytest.mark.parametrize("arm", ["E1p", "E2p", "E5", "E6", "E8", "E9p-N"])
def test_every_serverops_arm_runs_the_same_4n_plus_4_episodes(arm):
    script, reference = Script(f"arm={arm}"), Script()
    script.play(), reference.play()
    fit, prev, agg, avg, sampled, ft = (episodes for _, episodes in script.calls)
    assert [len(episodes) for episodes in (fit, prev, sampled)] == [17 * 25, 48, 4]
    assert prev == agg == avg == ft
    assert [episodes for _, episodes in script.calls] == [episodes for _, episodes in reference.calls]


def test_the_hard_layer_is_a_third_and_accept_seeds_rotate():
    script = Script()
    first = script.play()
    second = script.play(1, first.state)
    assert first.decision.verdicts["agg"].conditions["hard_cost"].episodes == 16
    assert not {r.seed for r in first.episodes["prev"]} & {r.seed for r in second.episodes["prev"]}


@pytest.mark.parametrize(("rewards", "label"), [({}, "ACCEPT"), ({"avg": 0}, "REVERT")])
def test_a_fedavg_control_has_no_aggregate_and_never_falls_back(rewards, label):
    script = Script("arm=E1p", rewards=rewards, counts=[(25, 0, 0), *[(0, 25, 0)] * 3])
    played = script.play()
    assert (played.decision.label, sorted(played.decision.verdicts), script.flags) == (
        label,
        ["avg", "ft"],
        ["FT_APPLIED"],
    )


@pytest.mark.parametrize("arm", ["E1", "E2"])
def test_without_serverops_the_average_is_published_untested(arm):
    played = Script(f"arm={arm}", rewards={"avg": 0}).play()
    assert (played.decision.label, mark(played.state.model), list(played.episodes)) == (None, AVG, ["fit"])


def test_each_ablation_changes_only_its_own_term():
    e6, e5, e8, e9 = (Script(f"arm={arm}").play().weights.terms for arm in ("E6", "E5", "E8", "E9p-N"))
    same = [[np.array_equal(e6[term], other[term]) for term in ("gate", "score")] for other in (e5, e8, e9)]
    assert same == [[True, True], [False, True], [True, False]]


def test_averages_smooth_between_refits_and_restart_on_one():
    first = Script().play()
    later = Script(counts=FAIR[::-1])
    smoothed, reset = later.play(1, first.state), later.play(10, first.state)
    assert ("fit" in smoothed.episodes, "fit" in reset.episodes) == (False, True)
    for before, after, restarted in zip(first.scores.rows, smoothed.scores.rows, reset.scores.rows, strict=True):
        for average, fresh in (("ema_c", "e_c"), ("ema_margin", "margin"), ("ema_v_upper", "v_upper")):
            assert after[average] == pytest.approx(0.3 * after[fresh] + 0.7 * before[average])
            assert restarted[average] == restarted[fresh]


def test_r_scale_and_c_hard_stay_theta_0s():
    first = Script(rewards={"prev": -7.0}).play()
    later = Script(rewards={"prev": 50.0}).play(10, first.state)
    assert (later.state.r_scale, later.state.fit.c_hard) == (7, first.state.fit.q)


def test_telemetry_changes_no_decision():
    assert (
        Script(telemetry={"lambda_local": 9.0, "d6": 1.0}).play().state.model.sha256
        == Script().play().state.model.sha256
    )


def test_a_locked_q0_must_match():
    q0 = Script().play().state.fit.q
    assert Script(f"curves.locked_q0={q0 + 5e-11}").play().state.fit.q == q0
    with pytest.raises(RunFailedError, match="PRELOCK_MISMATCH"):
        Script(f"curves.locked_q0={q0 + 2e-10}").play()


def test_an_evaluator_that_returns_other_episodes_stops_the_round():
    script = Script()
    script.evaluate = lambda model, episodes, *_: [script.result(model, key) for key in reversed(episodes)]
    with pytest.raises(RunFailedError, match="other fit episodes"):
        script.play()
