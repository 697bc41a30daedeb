"""PID-Lagrangian on a task with a known constrained optimum, and SCAFFOLD's correction on its way to a client."""

import numpy as np
import pytest

from fleetgate.aggregate.updates import difference, flat
from fleetgate.audit.auditor import audit
from fleetgate.core.errors import InputError
from fleetgate.learn.local import train_locally
from fleetgate.learn.lppo_lag import LppoLag
from fleetgate.learn.pid_lagrangian import PidLagrangian
from fleetgate.learn.ppo_penalty import PpoPenalty
from fleetgate.learn.scaffold import Scaffold
from fleetgate.learn.settings import LagrangianSettings, PidSettings, PpoSettings
from fleetgate.sim.jump import JumpTask
from fleetgate.store.contents import load_model
from support.federation import JUMP_IN_ANY_ARM, jump_config
from support.processes import fleetgate_json, settings

TASK = JumpTask(2)
START = TASK.initial_model(16)
PPO = PpoSettings(rollout_steps=576, minibatch=192, epochs=4, learning_rate=3e-3)
CONSTRAINT = LagrangianSettings(d_safe=0.3, eta=0.15, r_unit=10.0)


def train(learner, iterations):
    """On train/01, where a jump at speed s ends in a collision with chance s."""
    return train_locally(TASK, START, "train/01", range(10**6), learner, iterations=iterations)


def test_pid_lagrangian_finds_the_constrained_optimum():
    trained = train(PidLagrangian(PPO, CONSTRAINT), 110)
    # The best speed is d_safe, where the reward's slope over r_unit, 2 (1 - s), equals the multiplier.
    assert (trained.model.forward("actor", np.float32([0, 1]))[1] + 1) / 2 == pytest.approx(0.3, abs=0.04)
    assert trained.state["multiplier"] == pytest.approx(1.4, abs=0.3)


def test_its_controller_by_hand():
    learner = PidLagrangian(PPO, CONSTRAINT, PidSettings(kp=2, kd=3, memory=0.5))
    state, multipliers = learner.initial_state(), []
    for unsafe in ([True, False], [], [False]):
        learner.update_multiplier(unsafe, state)
        multipliers.append(state["multiplier"])
    rising, falling = 1.03 + 2 * 0.1 + 3 * 0.1, 0.985 + 2 * -0.1
    assert multipliers == pytest.approx([rising, rising, falling])


def test_with_its_integral_term_alone_it_is_lppo_lag():
    integral = train(PidLagrangian(PPO, CONSTRAINT, PidSettings(kp=0, kd=0)), 3).model.sha256
    assert train(LppoLag(PPO, CONSTRAINT), 3).model.sha256 == integral
    assert train(PidLagrangian(PPO, CONSTRAINT), 3).model.sha256 != integral


@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_scaffold_adds_its_whole_correction_over_a_round(backend):
    still = PPO.model_copy(update={"learning_rate": 1e-12, "backend": backend})
    random = np.random.default_rng(0)
    correction = {name: random.normal(0, 0.1, shape).astype(np.float32) for name, shape in START.shapes.items()}
    trained = train(Scaffold(still).corrected(correction, 3), 3).model
    for name, before in START.parameters.items():
        np.testing.assert_allclose(trained.parameters[name] - before, correction[name], atol=1e-6)


def test_without_one_it_is_ppo_penalty():
    assert train(Scaffold(PPO), 2).model.sha256 == train(PpoPenalty(PPO), 2).model.sha256


@pytest.mark.parametrize(
    ("arm", "plain", "same_rounds"),
    [("scaffold", "E1", 1), ("fedavgm", "E1", 1), ("fedadam", "E1", 0), ("pid-lagrangian", "E2", 0)],
)
def test_each_baseline_is_an_arm_that_departs_from_fedavg_and_passes_the_audit(arm, plain, same_rounds, finished_run):
    ours, theirs = (finished_run(jump_config(f"arm={name}", "iterations=2")) for name in (arm, plain))
    pairs = zip(ours.rounds(), theirs.rounds(), strict=True)
    models = [(load_model(ours, a.models["avg"]), load_model(theirs, b.models["avg"])) for a, b in pairs]
    gaps = [np.abs(flat(difference(a.parameters, b.parameters))).max() for a, b in models]
    # A correction, or a velocity, comes from the second round on.
    assert [gap > 1e-6 for gap in gaps] == [False] * same_rounds + [True] * (3 - same_rounds)
    assert audit(ours)["verdict"] == "passed"


def test_scaffolds_corrections_cross_grpc(tmp_path, finished_run):
    keys = settings(*JUMP_IN_ANY_ARM, "arm=scaffold", "iterations=2")
    shown = fleetgate_json("run", "--preset=smoke", *keys, "--workers=1", "--out", tmp_path / "run")
    here = finished_run(jump_config("arm=scaffold", "iterations=2"))
    assert shown["model_sha256"] == here.summaries()[-1]["model_sha256"]


@pytest.mark.parametrize(
    ("name", "words"),
    [("krum", "defence.merge = 'multi-krum'"), ("fedadm", "did you mean 'fedadam'"), ("zzz", "'zzz'. Choices")],
)
def test_an_unknown_arm_lists_the_choices(name, words):
    with pytest.raises(InputError, match=words) as error:
        jump_config(f"arm={name}")
    assert all(choice in str(error.value) for choice in ("scaffold", "E6 (sgda-lag)", "fleet-dswpa (dswpa)"))
