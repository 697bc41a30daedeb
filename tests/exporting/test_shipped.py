"""The models in the package, by their names."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest

from fleetgate import InputError, load_policy
from fleetgate.exporting.shipped_files import onnx_and_card
from fleetgate.policy.model import read_model
from fleetgate.sim.driving.shipped import SHIPPED_MODELS
from fleetgate.workflow.model_sources import single_model
from support.features import feature_model
from support.processes import fleetgate, fleetgate_executable, fleetgate_json

THETA_0 = read_model(SHIPPED_MODELS["theta_0"])


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_a_name_exports_its_model_with_a_true_card(name, tmp_path):
    done = fleetgate("export", name, "--onnx=p.onnx", "--model=p.safetensors", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    model, card = read_model(tmp_path / "p.safetensors"), (tmp_path / "p.card.md").read_text()
    assert model.sha256 == read_model(SHIPPED_MODELS[name]).sha256 == load_policy(name).sha256
    assert hashlib.sha256((tmp_path / "p.onnx").read_bytes()).hexdigest() in card
    assert card == SHIPPED_MODELS[name].with_suffix(".card.md").read_text()


def test_a_card_describes_the_file_beside_it_and_no_other_model(tmp_path):
    model = Path(shutil.copy(SHIPPED_MODELS["theta_0"], tmp_path))
    onnx, card = onnx_and_card(SHIPPED_MODELS["theta_0"])
    stale = card.replace(hashlib.sha256(onnx).hexdigest(), "0" * 64).replace("opset 13", "opset 9")
    model.with_suffix(".card.md").write_text(stale)
    assert onnx_and_card(model) == (onnx, card)
    model.write_bytes(feature_model().file())
    with pytest.raises(InputError, match="not the card of the model"):
        onnx_and_card(model)


@pytest.mark.parametrize("flag", ["--rounds=r.csv", "--round=0", "--measure=train"])
def test_what_needs_a_run_is_refused(flag, tmp_path):
    done = fleetgate("export", "theta_0", "--onnx=p.onnx", flag, cwd=tmp_path)
    assert (done.returncode, "takes only --model and --onnx" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_a_file_of_the_same_name_is_reached_by_its_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("theta_0").write_bytes((own := feature_model()).file())
    assert load_policy("theta_0").sha256 == single_model("theta_0").sha256 == THETA_0.sha256
    assert load_policy("./theta_0").sha256 == load_policy(Path("theta_0")).sha256 == own.sha256
    short = ["--engine=twin", "--episodes=1", "--workers=1", "--suite=mild", "--set=driving.maps_per_stratum=1"]
    card = fleetgate_json("evaluate", "./theta_0", "--against=theta_0", *short, cwd=tmp_path)
    assert (card["model_sha256"], card["against"]["model_sha256"]) == (own.sha256, THETA_0.sha256)


def test_the_shell_completes_names_beside_paths(tmp_path):
    (tmp_path / "policy.safetensors").touch()
    asked = {"_FLEETGATE_COMPLETE": "complete_bash", "COMP_WORDS": "fleetgate evaluate p", "COMP_CWORD": "2"}
    done = fleetgate_executable(cwd=tmp_path, env=os.environ | asked)
    assert done.stdout.split() == ["pretrained", "policy.safetensors"]
