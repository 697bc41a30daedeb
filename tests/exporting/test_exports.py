"""Models and records in other tools' hands: onnxruntime, Python and TensorBoard."""

import hashlib
import re

import gymnasium
import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fleetgate import InputError, load_policy
from fleetgate.api.policy import Policy
from fleetgate.exporting.onnx_policy import onnx_policy
from fleetgate.exporting.shipped_files import onnx_and_card
from fleetgate.exporting.tensorboard_log import TensorBoardLog
from fleetgate.federation.config_file import load_config
from fleetgate.policy.model import Model, read_model
from fleetgate.policy.network import ACTIVATIONS, Network
from fleetgate.sim.driving.task import THETA_0
from support.audit import drawn_run
from support.features import feature_model, random_observations, twin_observations
from support.federation import JUMP, create, jump_config, play
from support.processes import fleetgate, fleetgate_json
from support.processes import settings as keys


@pytest.fixture(scope="module")
def run(tmp_path_factory, pool):
    config = jump_config("arm=E5")
    return play(create(tmp_path_factory.mktemp("run"), config), config, pool)


def under_onnxruntime(data, observations):
    return onnxruntime.InferenceSession(data).run(["action"], {"obs": observations})[0]


def export(*arguments):
    done = fleetgate("export", *arguments)
    assert done.returncode == 0, done.stderr


def test_the_driver_under_onnxruntime_equals_ours_on_real_observations():
    policy, observations = load_policy(THETA_0), []
    env = gymnasium.make("fleetgate/Drive-v0", engine="twin", scenario="train/15")
    (observation, _), over = env.reset(seed=0), False
    while not over:
        observations.append(observation)
        observation, _, *ends, _ = env.step(policy(observation))
        over = any(ends)
    session = onnxruntime.InferenceSession(data := onnx_policy(read_model(THETA_0), "run"))
    assert [(end.name, end.shape) for end in (*session.get_inputs(), *session.get_outputs())] == [
        ("obs", ["n", 275]),
        ("action", ["n", 2]),
    ]
    assert np.ptp(policy(observations)) > 0.5
    assert under_onnxruntime(data, np.array(observations)) == pytest.approx(policy(observations), abs=1e-5)


@settings(max_examples=25)
@given(
    st.integers(1, 40),
    st.lists(st.integers(1, 70), min_size=1, max_size=4),
    st.sampled_from(list(ACTIVATIONS)),
    st.integers(1, 9),
    st.integers(0, 1000),
)
def test_any_model_under_onnxruntime_equals_ours(inputs, hidden, activation, actions, seed):
    random = np.random.default_rng(seed)
    network = Network(input_size=inputs, hidden=hidden, activation=activation, action_size=actions)
    model = Model.random("any", network, *random.normal(size=(2, inputs)).astype(np.float32), seed)
    model = model.with_parameters(
        {n: random.normal(0, x.shape[-1] ** -0.5, x.shape).astype(np.float32) for n, x in model.parameters.items()}
    )
    observations = random.normal(size=(5, inputs)).astype(np.float32)
    assert under_onnxruntime(onnx_policy(model, ""), observations) == pytest.approx(
        Policy(model)(observations), abs=1e-5
    )


def test_features_are_inside_the_graph_and_a_shipped_model_exports_as_its_run_did(tmp_path):
    (file := tmp_path / "p.safetensors").write_bytes(feature_model().file())
    create(tmp_path / "run", load_config(preset="quick", overrides=["arm=E1", f"initial_model={file}", "hidden=32"]))
    export(tmp_path / "run", "--onnx", tmp_path / "p.onnx")
    data, card = (tmp_path / "p.onnx").read_bytes(), (tmp_path / "p.card.md").read_text()
    assert all(words in card for words in ("(n, 275)", "opset 21", "32 and 32 relu units", "128 conflict features"))
    assert onnx_and_card(file) == (data, card)  # the same bytes, from another process
    observations = np.concatenate([twin_observations(), random_observations()])
    ours = load_policy(file)(observations)
    assert np.ptp(ours) > 0.5
    np.testing.assert_allclose(under_onnxruntime(data, observations), ours, atol=1e-4)


def test_the_card_has_the_hashes_and_the_rates_that_were_measured(run, tmp_path):
    export(run.folder, "--onnx", tmp_path / "p.onnx", "--round=1", "--measure=severe", "--workers=1")
    data, card, row = (tmp_path / "p.onnx").read_bytes(), (tmp_path / "p.card.md").read_text(), run.summaries()[1]
    assert onnxruntime.InferenceSession(data).get_modelmeta().custom_metadata_map["model_sha256"] == row["model_sha256"]
    assert data == onnx_policy(read_model(run.folder / "blobs" / row["model_sha256"]), run.header.run_id)
    for sha256 in (hashlib.sha256(data).hexdigest(), row["model_sha256"], run.header.config_sha256):
        assert sha256 in card
    fresh = fleetgate_json("evaluate", run.folder, "--round=1", "--suite=severe", "--workers=1")
    totals = re.findall(r"\| All \|  \| (\d+) \| (\S+) .*?\| (\S+) ", card)
    assert totals == [(str(n), f"{r['sr']:.3f}", f"{r['cr']:.3f}") for n, r in ((30, fresh), (24, row))]
    assert all(words in card for words in ("| 3 | train/03 | 1.00 |", "engine builtin", "simulation only"))


def test_an_untested_model_gets_no_rates_and_a_private_scenario_stays_so(tmp_path):
    store = drawn_run(tmp_path / "run", "arm=E1", "rounds=2", own={(0, 1)})
    export(store.folder, "--onnx", tmp_path / "p.onnx")
    card = (tmp_path / "p.card.md").read_text()
    assert "holds no episode of this model" in card
    assert "| 1 | its site's own |" in card


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--onnx=p.bin"], "must end in .onnx"),
        (["--onnx=p.onnx", "--round=9"], "there is no round 9"),
        (["--onnx=p.onnx", "--measure=sever"], "did you mean 'severe'"),
        (["--measure=train"], "--measure goes with --onnx"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, tmp_path, arguments, words):
    done = fleetgate("export", run.folder, "--rounds=r.csv", *arguments, cwd=tmp_path)
    assert (done.returncode, words in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_a_policy_loads_from_a_run_a_round_or_a_file(run):
    hashes = [row["model_sha256"] for row in run.summaries()]
    policy = load_policy(str(run.folder), round=2)
    assert (policy.sha256, load_policy(run.folder, round=0).sha256) == (hashes[-1], hashes[0])
    assert load_policy(run.folder / "blobs" / hashes[0]).sha256 == hashes[0]
    assert (policy([0.1, 0]).shape, policy(np.zeros((3, 4, 2))).shape, policy(np.zeros((0, 2))).shape) == (
        *((2,), (3, 4, 2), (0, 2)),
    )
    for bad, words in (([1, 2, 3], "takes 2 values"), ([np.nan, 0], "NaN"), (([0, 0], {}), "`reset` returns")):
        with pytest.raises(InputError, match=words):
            policy(bad)
    with pytest.raises(InputError, match="nowhere"):
        load_policy("nowhere")


def logged(folder):
    (run,) = folder.iterdir()
    events = EventAccumulator(str(run)).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_tensorboard_reads_what_a_run_wrote_and_an_export_repeats_it(tmp_path):
    flags = ["--preset=smoke", "--transport=inprocess", "--workers=1", *keys(*JUMP)]
    summary = fleetgate_json("run", *flags, "--out=run", "--tensorboard=live", cwd=tmp_path)
    live = logged(tmp_path / "live")
    assert live["published/sr"] == [(row["round"], np.float32(row["sr"])) for row in summary["history"]]
    assert sum(live[f"client_weight/{client}"][2][1] for client in range(4)) == pytest.approx(1)
    assert {"learning/approx_kl", "client_lambda_local/0", "label/ACCEPT"} < live.keys()
    for folder in ("live", "later"):
        export(tmp_path / "run", "--tensorboard", tmp_path / folder)
        assert logged(tmp_path / folder) == live


def test_a_log_that_was_cut_short_is_continued_in_place_and_another_replaced(run, tmp_path):
    (log := TensorBoardLog(run, tmp_path)).update()
    whole, inode = log.path.read_bytes(), log.path.stat().st_ino
    log.path.write_bytes(whole[:-50])
    TensorBoardLog(run, tmp_path).update()
    assert (log.path.read_bytes(), log.path.stat().st_ino) == (whole, inode)
    log.path.write_bytes(b"of another play")
    TensorBoardLog(run, tmp_path).update()
    assert log.path.read_bytes() == whole
