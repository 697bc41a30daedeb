"""The default arm: its presets, its momentum, and whole runs of it."""

import numpy as np
import pytest

from fleetgate.aggregate.optimiser.momentum import Momentum
from fleetgate.aggregate.settings import MomentumSettings
from fleetgate.audit.auditor import audit
from fleetgate.audit.explain import explain
from fleetgate.core.errors import RunFailedError
from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import load_config, to_toml
from fleetgate.federation.definition import initial_model
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.presets import PRESETS
from fleetgate.store.records import STATE_TENSORS
from support.audit import drawn_run
from support.federation import create, play, without_timing

SMALL = ["task=jump", "rounds=4", "curves.refit_every=2", "fleet.rollout_steps=96", "fleet.hidden=[8]"]
OWN = ["arm=mine", "arms.mine.learner=fleet", "arms.mine.server_ops=false"]


def small(*overrides):
    return load_config(None, "smoke", [*SMALL, *overrides])


@pytest.mark.parametrize("preset", [None, "quick", "smoke"])
def test_the_default_arm_starts_from_a_random_driver_that_reads_features(preset):
    config = load_config(preset=preset)
    assert (config.arm, config.engine) == ("fleet", "metadrive" if preset == "smoke" else "twin")
    model = initial_model(config, config.build_task())
    assert (model.network.features, model.network.observation_size) == ("conflicts", 275)
    assert np.abs(model.network.forward("actor", model.parameters, np.ones(128, np.float32))).max() < 0.05


@pytest.mark.parametrize("preset", PRESETS)
def test_an_arm_of_the_method_keeps_its_own_settings_in_every_preset(preset):
    config, protocol = load_config(None, preset, ["arm=E5"]), RunConfig()
    assert config.ppo.model_copy(update={"rollout_steps": 2048}) == protocol.ppo
    assert (config.sgda, config.curves, config.hidden) == (protocol.sgda, protocol.curves, 64)
    assert initial_model(config, config.build_task()).sha256.startswith("3c0f9488d4388b52")


def test_a_file_that_states_its_format_means_the_protocol(tmp_path):
    (file := tmp_path / "run.toml").write_text("format_version = 1\n")
    assert load_config(file) == load_config(preset="protocol") == RunConfig()
    assert load_config(file, "quick") == load_config(None, "quick", ["arm=E6"])
    file.write_text(to_toml(load_config()))
    assert load_config(file) == load_config()


@pytest.mark.parametrize("arm", [[], OWN])
def test_the_weights_sharpen_over_half_of_any_run(arm):
    assert [load_config(overrides=[*arm, f"rounds={rounds}"]).sgda.t_beta for rounds in (1, 30, 1000)] == [1, 15, 500]
    assert load_config(overrides=[*arm, "sgda.t_beta=7"]).sgda.t_beta == 7


def test_a_short_run_soon_drops_the_random_models_curves():
    assert [load_config(overrides=[f"rounds={n}"]).curves.refit_every for n in (3, 40, 1000)] == [2, 5, 25]


@pytest.mark.parametrize("preset", [None, "quick", "smoke"])
@pytest.mark.parametrize(("printed", "wanted"), [("fleet", "E5"), ("E6", "fleet")])
def test_a_printed_config_follows_an_arm_with_the_other_learner(preset, printed, wanted, tmp_path, caplog):
    (file := tmp_path / "mine.toml").write_text(to_toml(load_config(None, preset, [f"arm={printed}", "seed=3"])))
    assert load_config(file, None, [f"arm={wanted}"]) == load_config(None, preset, [f"arm={wanted}", "seed=3"])
    assert not caplog.text


def test_a_printed_config_with_an_edited_schedule_keeps_it_and_warns(tmp_path, caplog):
    (file := tmp_path / "mine.toml").write_text(to_toml(load_config(None, "quick", ["rounds=77"])))
    config = load_config(file, None, ["arm=E5"])
    assert (config.rounds, config.iterations, "another kind of learner" in caplog.text) == (77, 1, True)


def test_an_own_arm_may_be_called_fleet():
    config = load_config(overrides=["arm=fleet", "arms.fleet.rule=fedavg"])
    assert (config.find_arm().learner.name, config.rounds) == ("lppo-lag", 100)


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        (
            ["ppo.epochs=3", "lagrangian.d_safe=0.2", "rounds=3"],
            "fleet does not train with ppo.epochs, lagrangian.d_safe.",
        ),
        (["arm=E6", "ppo.epochs=3", "fleet.epochs=3"], "E6 does not train with fleet.epochs."),
        (["penalty.lambda3=9", "device=cuda", "momentum.mu=0.5"], "with penalty.lambda3, device."),
        (["arm=fleet-centralised", "momentum.mu=0.5", "fleet.hidden=[8]"], "with momentum.mu."),
        (["initial_model=theta_0", "fleet.hidden=[8]", "fleet.epochs=3"], "with fleet.hidden."),
        (["ppo.epochs=10", "fleet.epochs=3"], None),
    ],
)
def test_keys_for_another_learner_are_named(caplog, overrides, named):
    load_config(overrides=overrides)
    assert named in caplog.text if named else not caplog.text


def test_momentum_is_pytorchs_nesterov_step():
    import torch

    theta, state = {"w": np.zeros(5, np.float32)}, {}
    reference = torch.optim.SGD([expected := torch.zeros(5)], lr=1, momentum=0.7, nesterov=True)
    for update in np.random.default_rng(0).normal(size=(6, 5)).astype(np.float32):
        theta = Momentum(MomentumSettings(mu=0.7))(theta, {"w": theta["w"] + update}, state)
        expected.grad = torch.tensor(-update)
        reference.step()
        assert theta["w"] == pytest.approx(expected.numpy(), abs=1e-5)


@pytest.fixture(scope="module")
def whole(tmp_path_factory, pool):
    return play(create(tmp_path_factory.mktemp("fleet"), small()), small(), pool)


class FailsAtTheSecondFit(PoolEvaluator):
    fits = 0

    def evaluate(self, model, episodes, *more):
        self.fits += episodes[0].scenario.startswith("fit")
        if self.fits == 2:
            raise RunFailedError("broken off")
        return super().evaluate(model, episodes, *more)


def test_a_run_that_is_broken_off_ends_with_the_same_records(whole, tmp_path, pool):
    store = create(tmp_path, small())
    with pytest.raises(RunFailedError, match="broken off"):
        play(store, small(), pool, FailsAtTheSecondFit(small(), pool))
    assert store.rounds_done() == 2
    assert without_timing(play(store, small(), pool)) == without_timing(whole)


def test_the_audit_rebuilds_its_weights_and_explains_them(whole):
    assert audit(whole)["verdict"] == "passed"
    assert "momentum" in " ".join(explain(whole, 3, 0).sentences)


def test_an_own_arm_takes_the_learner_with_or_without_the_momentum(tmp_path, pool):
    def hashes(*overrides):
        config = small(*OWN, *overrides)
        store = play(create(tmp_path / str(len(overrides)), config), config, pool)
        assert audit(store)["verdict"] == "passed"
        return [row["model_sha256"] for row in store.summaries()]

    plain = hashes()
    assert hashes("arms.mine.optimiser=momentum", "momentum.mu=0") == plain != hashes("arms.mine.optimiser=momentum")


def test_momentum_does_not_build_on_a_refused_step(tmp_path):
    store = drawn_run(tmp_path, "arm=mine", "arms.mine.optimiser=momentum", "rounds=6")
    kept = {(record.summary["label"] == "ACCEPT", STATE_TENSORS in record.models) for record in store.rounds()}
    assert kept == {(True, True), (False, False)}


def test_the_centralised_learner_takes_every_clients_steps(whole, tmp_path, pool):
    config = small("arm=fleet-centralised")
    store = play(create(tmp_path, config), config, pool)
    steps = [sum(row["train_steps"] for record in each.rounds() for row in record.clients) for each in (store, whole)]
    assert steps == [4 * 4 * 96] * 2
    assert audit(store)["verdict"] == "passed"
