"""What 0.1.0 stored keeps its id and its behaviour, also in a later release with more keys and other defaults."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from fleetgate.federation.config import protocol_keys
from fleetgate.federation.config_file import load_config, stored_config
from fleetgate.federation.definition import define_run
from fleetgate.store.embedded import EmbeddedStore
from support.federation import jump_config, play, without_timing

HERE = Path(__file__).parent
KNOBS = "bias=0, ou=0.5, shock=0, traffic=1, geometry=0.25, vru=1"
# Overrides of the smoke preset, and the end of the id that 0.1.0 gives each.
IDS = {
    (): "024c2a62ba",
    ("engine=twin",): "43d67024b5",
    ("arm=E3",): "d00ebafc39",
    ("arm=E12",): "9f5a585543",
    ("arm=E13",): "5c3bda7902",
    ("distill.minibatch=64",): "6ed00a5de6",
    ("arms.mine.rule=a:b",): "effbbd347b",
    (f"clients=[{{{KNOBS}}}]",): "fd8d24b553",
}
# Run at the end of config.py, in each process of the later release.
LATER_RELEASE = """
class Defences(Settings):
    "A new table, which is on by default and off in the protocol."
    clip: bool = True
class LaterPpo(PpoSettings):
    "A new key."
    epochs_of_critic: int = 0
class LaterDistill(DistillSettings):
    "A new key in a table that 0.1.0 may leave out, and another default."
    temperature: float = 1.0
    episodes: int = 9
class OwnArm(OwnArm):
    colour: str = "red"
class OwnClient(OwnClient):
    vehicle: str = "medium"
class RunConfig(RunConfig):
    accept_engine: str = "twin"
    clients: int | list[OwnClient] = 4
    defences: Defences = Defences()
    ppo: LaterPpo = LaterPpo()
    distill: LaterDistill = LaterDistill()
    arms: dict[str, OwnArm] = {}
PRESETS["protocol"] = PRESETS["protocol"] | {"defences": {"clip": False}}
"""
RUN_IDS = """
import json, sys
from fleetgate.federation.config_file import load_config
from fleetgate.federation.definition import define_run
method = ["arm=E6", "release.enabled=false", "defence.enabled=false"]
configs = [load_config(None, "smoke", [*method, *keys]) for keys in json.loads(sys.argv[1])]
print(json.dumps([define_run(config).header.run_id[-10:] for config in configs]))
"""
STORED_KEYS = """
import json, sys, pathlib
from fleetgate.federation.config_file import stored_config
from fleetgate.store.embedded import EmbeddedStore
config = stored_config(EmbeddedStore(pathlib.Path(sys.argv[1])).header)
print(json.dumps([config.accept_engine, config.distill.episodes, config.defences.clip]))
"""
PLANNED_IDS = """
import json, sys, pathlib
from fleetgate.study.folder import Study
from fleetgate.study.plan.configs import arm_config, define
from fleetgate.study.plan.design import current_design
design = current_design(study := Study(pathlib.Path(sys.argv[1])))
configs = [arm_config(design.plan, slot.arm, slot.seed, design.decided) for slot in design.slots]
assert configs == [slot.run_config for slot in design.slots]
print(json.dumps([define(study, config).header.run_id for config in configs]))
"""
COMMAND = "from fleetgate.cli import main; main()"


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """Runs Python in the later release, and returns the JSON that it prints."""
    root = tmp_path_factory.mktemp("later")
    patch = f"from fleetgate.federation import config\nexec({LATER_RELEASE!r}, vars(config))"
    (root / "sitecustomize.py").write_text(patch)

    def python(code, *arguments):
        command, variables = [sys.executable, "-c", code, *map(str, arguments)], os.environ | {"PYTHONPATH": str(root)}
        done = subprocess.run(command, capture_output=True, text=True, env=variables)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return python


def test_a_config_has_the_id_that_0_1_0_gave_it():
    configs = (
        load_config(None, "smoke", ["arm=E6", "release.enabled=false", "defence.enabled=false", *overrides])
        for overrides in IDS
    )
    ids = [define_run(config).header.run_id[-10:] for config in configs]
    assert ids == list(IDS.values())


def test_the_protocol_preset_is_what_stored_configs_resolve_over():
    assert load_config(preset="protocol").every_key() == protocol_keys()


def test_a_header_states_how_the_run_is_audited():
    for audit in (True, False):
        header = define_run(jump_config(f"operation.audit={json.dumps(audit)}")).header
        assert header.config["operation"]["audit"] is stored_config(header).operation.audit is audit


def test_a_later_key_changes_an_id_only_where_it_is_used(later):
    listed = f"clients=[{{{KNOBS}, vehicle='heavy'}}]"
    used = ["defences.clip=true", "ppo.epochs_of_critic=1", "distill.temperature=2", listed]
    configs = [*IDS, *([key] for key in used), ["arms.mine.rule=a:b", "arms.mine.colour=blue"]]
    ids = later(RUN_IDS, json.dumps([["format_version=1", *overrides] for overrides in configs]))
    assert ids[: len(IDS)] == list(IDS.values())
    assert len(set(ids)) == len(configs)


def test_a_later_release_resumes_and_audits_a_run_as_this_one_does(later, tmp_path, pool):
    ours, theirs = (EmbeddedStore(shutil.copytree(HERE / "format_1", tmp_path / name)) for name in ("ours", "theirs"))
    assert later(STORED_KEYS, theirs.folder) == ["same", 4, False]
    resumed = later(COMMAND, "resume", theirs.folder, "--transport=inprocess", "--workers=1", "--json")
    assert (resumed["run_id"], resumed["status"]) == ("E6-K2-T2-E1-s0-v1-6bdc4e8fbc", "completed")
    assert without_timing(theirs) == without_timing(play(ours, stored_config(ours.header), pool))
    assert later(COMMAND, "audit", theirs.folder, "--json")["ok"]


def test_a_later_release_plans_the_runs_that_a_locked_study_has_played(later, tmp_path):
    with zipfile.ZipFile(HERE.parent / "study/format_1.zip") as packed:
        packed.extractall(tmp_path)
    planned = later(PLANNED_IDS, tmp_path)
    assert len(planned) == 4
    assert set(planned) <= {folder.name for folder in (tmp_path / "runs").iterdir()}


def test_reports_list_a_later_key_only_where_it_is_used():
    rule, merge = (jump_config("arm=mine", f"arms.mine.{key}=a:b") for key in ("rule", "merge"))
    own = [{name for name in config.listed_keys() if name.startswith("arms.")} for config in (rule, merge)]
    assert own[0] == {"arms.mine.rule", "arms.mine.learner", "arms.mine.server_ops"}
    assert own[1] - own[0] == {"arms.mine.merge"}
    assert {"distill.episodes", "fedprox.mu"} < rule.listed_keys().keys()
