"""Studies on a real Ray cluster, against the same work on local processes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

import fleetgate
from fleetgate.audit.report import stored_report
from fleetgate.core.errors import InputError, RunFailedError
from fleetgate.federation.config_file import load_config
from fleetgate.federation.definition import initial_model
from fleetgate.store.contents import published_models
from fleetgate.store.lifecycle import HaltedError
from fleetgate.study import journal
from fleetgate.study.execution.attempts import read_attempts
from fleetgate.study.execution.evaluation import Evaluation
from fleetgate.study.execution.ray.executor import RayExecutor
from fleetgate.study.execution.runner import StudyRunner
from fleetgate.study.execution.training import Run
from fleetgate.study.folder import MARKER, Study, encode, find_store
from fleetgate.study.journal import logged_models
from support import ray as ray_support
from support import study as study_support
from support.federation import jump_config, without_timing
from support.processes import all_gone, eventually, fleetgate_json, settings, started
from support.servers import ROOT, free_port

pytestmark = pytest.mark.long

# In its second round the rule says where it is, and then waits for as long as its node is told to stall.
RULE = """
import os, pathlib, time

def weigh(clients, state):
    from ray_test_shares import share

    assert os.environ["OPENBLAS_NUM_THREADS"] == "1"
    state["rounds"] = state.get("rounds", 0) + 1
    stall = pathlib.Path(os.environ.get("STALL", "/nowhere"))
    if state["rounds"] == 2 and stall.exists():
        stall.with_suffix(".reached").touch()
        while stall.exists():
            time.sleep(0.05)
    return [share(client, state["rounds"]) for client in clients]

def fail(clients, state):
    raise KeyError("oops")
"""
SHARES = "def share(client, rounds):\n    return rounds + client['client_id']\n"
OWN = ('arms.own.rule="ray_test_rule:weigh"', "arm=own")


@pytest.fixture(scope="module", autouse=True)
def driver():
    """Ray reads its environment once, when it is imported."""
    with mock.patch.dict(os.environ, ray_support.environment(), clear=True):
        yield


@pytest.fixture(scope="module")
def stall(tmp_path_factory):
    return tmp_path_factory.mktemp("head") / "stall"


@pytest.fixture(scope="module")
def cluster(driver, stall):
    with ray_support.Cluster() as made:
        made.add_node(STALL=str(stall), OPENBLAS_NUM_THREADS="7")
        yield made
        if ray := sys.modules.get("ray"):
            ray.shutdown()  # or Ray would end this process for having lost its head


@contextmanager
def on_ray(cluster, study, workers=None, **options):
    executor = RayExecutor(cluster.address, [study.folder], workers, **options)
    try:
        yield StudyRunner(study, executor)
    finally:
        executor.halt()


@contextmanager
def in_background(runner, runs):
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(runner.train, "", runs)
        except BaseException:
            runner.executor.halt()  # or the thread would never end
            raise


def with_rule(folder):
    folder.mkdir(exist_ok=True)
    (folder / "ray_test_rule.py").write_text(RULE)
    (folder / "ray_test_shares.py").write_text(SHARES)
    return folder


def new_study(folder):
    (with_rule(folder) / MARKER).write_bytes(encode({}))
    model = initial_model(config := jump_config(), config.build_task())
    shifted = model.with_parameters({name: array + 0.01 for name, array in model.parameters.items()})
    (folder / "start.safetensors").write_bytes(shifted.blob)
    return Study(folder)


def contents(store):
    """All of a run's folder that does not depend on where or when it was played."""
    files = {str(path.relative_to(store.folder)): path for path in store.folder.rglob("*") if path.is_file()}
    same = {name: path.read_bytes() for name, path in files.items() if name.startswith(("blobs", "clients", "rule"))}
    names = sorted(name for name in files if "from-round" not in name)
    state = store.status().state  # the reason names whichever client diverged first
    return store.header.run_id, state, without_timing(store), same, names, stored_report(store)["verdict"]


def machines(store):
    return {name: json.loads(store.get_document(name))["ray_node"] for name in store.documents() if "environ" in name}


@pytest.fixture(scope="class")
def trap(tmp_path_factory):
    return tmp_path_factory.mktemp("doomed") / "stall"


@pytest.fixture(scope="class")
def doomed(cluster, trap):
    yield (node := cluster.add_node(STALL=str(trap), OPENBLAS_NUM_THREADS="7"))
    node.kill()


@pytest.fixture(scope="class")
def runner(cluster, doomed, tmp_path_factory):
    with on_ray(cluster, new_study(tmp_path_factory.mktemp("ray"))) as made:
        assert eventually(lambda: len(made.executor._actors.ready()) == 2)
        yield made


@pytest.fixture
def here(executor, tmp_path):
    return StudyRunner(new_study(tmp_path / "local"), executor)


class TestTwoNodes:
    """These share their actors, which are slow to start."""

    def test_one_dies_in_mid_run_and_every_result_is_as_on_local_processes(self, cluster, doomed, trap, runner, here):
        head, study, job_began = cluster.members[0], runner.study, trap.with_name("job")
        own = (*OWN, "initial_model=start.safetensors")
        runs = [Run(f"own-{seed}", jump_config(*own, f"seed={seed}")) for seed in (0, 1)]
        runs += [Run(arm, jump_config(f"arm={arm}")) for arm in ("E1", "E6", "R1")]
        runs += [Run("diverges", jump_config("ppo.learning_rate=1e30", "operation.min_clients=all"))]
        job = f'if [ -e "$STALL" ]; then touch {job_began}; sleep 600; fi; echo done'
        assert (runner.executor.runs_at_once, runner.executor.conditions()) == (2, here.executor.conditions())

        trap.touch()
        with in_background(runner, runs) as training:
            assert eventually(lambda: trap.with_suffix(".reached").exists() or training.done())
            jobs = [runner.executor.submit(subprocess.getoutput, job) for _ in range(2)]
            assert eventually(job_began.exists)
            doomed.kill()
            stores = training.result()
        assert [job.result().result for job in jobs] == ["done", "done"]
        assert list(map(contents, stores)) == list(map(contents, here.train("", runs)))
        assert [store.status().state for store in stores] == ["completed"] * 5 + ["diverged"]
        drives = [Evaluation.on(runs[3].config, published_models(stores[3]), "id", 5)]
        assert runner.evaluate("", drives)[0][:2] == here.evaluate("", drives)[0][:2]

        (rerun,) = (entry for entry in journal.entries(study) if entry.event == "rerun")
        assert "goes on from round 1" in rerun.text
        assert doomed.id[:8] in rerun.text
        for run, store in zip(runs[:5], stores, strict=False):
            moved, attempts = run.name == rerun.details["run"], read_attempts(study, run.name)
            assert [row["attempts"] for row in store.summaries()] == [1, 1 + moved, 1]
            expected = [(0, "failed"), (1, "finished")] if moved else [(0, "finished")]
            assert [(attempt.first_round, attempt.ending) for attempt in attempts] == expected
            assert attempts[-1].cpu_seconds["train_and_score"] > 0
            assert {name: node[-9:-1] for name, node in machines(store).items()} == (
                {"environment.json": doomed.id[:8], "environment-from-round-1.json": head.id[:8]}
                if moved
                else {"environment.json": head.id[:8]}
            )

        before = journal.entries(study), [read_attempts(study, run.name) for run in runs]
        runner.train("", runs)
        assert (journal.entries(study), [read_attempts(study, run.name) for run in runs]) == before

    def test_the_twin_trains_to_the_same_bytes(self, runner, here):
        small = ["rounds=1", "clients=2", "ppo.rollout_steps=64", "driving.horizon=20", "driving.maps_per_stratum=1"]
        twin = load_config(None, "smoke", [*small, "engine=twin", "arm=E1", "scoring.episodes=1"])
        assert contents(*runner.train("", [twin])) == contents(*here.train("", [twin]))

    def test_a_run_that_pauses_on_ray_can_finish_on_local_processes(self, runner, here):
        runner.train("", [config := jump_config()], until=1)
        (paused,) = runner.train("", [config], until=2)
        assert paused.rounds_done() == 2
        (finished,) = StudyRunner(runner.study, here.executor).train("", [config])
        assert contents(finished) == contents(*here.train("", [config]))

    def test_a_failure_on_a_node_is_named_and_is_no_lost_node(self, runner):
        with pytest.raises(RunFailedError, match=r"the run bad failed: the rule ray_test_rule:fail failed: KeyError"):
            runner.train("", [Run("bad", jump_config('arms.own.rule="ray_test_rule:fail"', "arm=own"))])
        assert find_store(runner.study, "bad").status().state == "failed"
        assert [attempt.ending for attempt in read_attempts(runner.study, "bad")] == ["failed"]
        with pytest.raises(RunFailedError, match="invalid literal"):
            runner.call("", int, [("one",)])


def test_ctrl_c_leaves_nothing_on_the_node_and_the_study_goes_on(cluster, executor, stall, tmp_path):
    head, keys = cluster.members[0], {"run.arms.own.rule": "ray_test_rule:weigh", "arms.own": {}}
    study = study_support.lock(study_support.new_study(with_rule(tmp_path / "ray"), keys), executor)
    unbroken = study_support.run(Study(shutil.copytree(study.folder, tmp_path / "local")), executor)

    stall.touch()
    with started("study", "run", study.folder, "--ray", cluster.address, env=ray_support.environment()) as command:
        assert eventually(lambda: stall.with_suffix(".reached").exists() or command.poll() is not None)
        assert command.poll() is None, command.stderr.read()
        working = head.working()
        assert (len(working), len(list(head.scratch.glob("fleetgate-rule-*/*.py")))) == (2, 2)
        command.send_signal(signal.SIGINT)
        _, errors = command.communicate()
    stall.unlink()
    assert (command.returncode, errors.strip().partition(";")[0]) == (130, "Stopped. Finished work is kept"), errors
    assert all_gone(working)
    assert not list(head.scratch.glob("fleetgate-rule-*"))

    def attempts():
        runs = logged_models(journal.entries(unbroken))
        return {run: [(a.executor, a.first_round, a.ending) for a in read_attempts(study, run)] for run in runs}

    before = attempts()
    (stopped,) = (run for run, made in before.items() if made == [("ray", 0, "stopped")])
    finished = [run for run, made in before.items() if made == [("ray", 0, "finished")]]
    assert finished
    assert find_store(study, stopped).status() == ("interrupted", None)
    study_support.run(study, executor)
    after = attempts()
    assert after[stopped][1:] == [("local", 1, "finished")]
    assert [after[run] for run in finished] == [before[run] for run in finished]
    assert logged_models(journal.entries(study)) == logged_models(journal.entries(unbroken))
    assert not study_support.logged(study, "rerun")


def test_a_node_with_other_libraries_or_code_is_refused_by_name(cluster, tmp_path, caplog, request):
    (older := tmp_path / "path/safetensors-0.0.1.dist-info").mkdir(parents=True)
    (older / "METADATA").write_text("Name: safetensors\nVersion: 0.0.1\n")
    study, path = new_study(tmp_path / "ray"), os.pathsep.join([str(older.parent), *sys.path])

    with on_ray(cluster, study) as runner:
        late = cluster.add_node(PYTHONPATH=path, LATE="1")
        request.addfinalizer(late.kill)
        assert eventually(lambda: "It gets no work" in caplog.text)
        first = cluster.members[0].id[:8]
        assert re.search(rf"{late.id[:8]}\) differs from the node .*{first}\): safetensors .* is 0\.0\.1", caplog.text)
        assert {done.result for done in runner.call("", os.getenv, [("LATE",)] * 6)} == {None}
    with pytest.raises(HaltedError):
        runner.executor.submit(int)

    copy = shutil.copytree(Path(fleetgate.__file__).parent, older.with_name("fleetgate"))
    with (copy / "aggregate/weights.py").open("a") as source:
        source.write("# edited\n")
    with pytest.raises(InputError, match=rf"{late.id[:8]}\) differs from the driver: algorithm code was \w+ and is"):
        RayExecutor(cluster.address, [study.folder], None).halt()


def test_work_that_no_node_can_take_is_an_error_and_no_wait(cluster, tmp_path):
    with pytest.raises(InputError, match="is to have 2 cores, and no Ray node has over 1"):
        RayExecutor(cluster.address, [tmp_path], 2)
    large = cluster.add_node(cpus=2)
    with on_ray(cluster, new_study(tmp_path), workers=2, patience=0) as runner:
        assert (runner.executor.runs_at_once, runner.executor.workers) == (1, 2)
        large.kill()
        with pytest.raises(RunFailedError, match="no node of the Ray cluster has had 2 free"):
            runner.train("", [jump_config()])


def test_an_address_without_a_cluster_is_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=f"no Ray cluster answers at {(address := f'127.0.0.1:{free_port()}')}"):
        RayExecutor(address, [tmp_path], None)
    monkeypatch.setenv("RAY_ADDRESS", "local")
    for address in ("local", "auto", "", "ray://127.0.0.1:10001"):
        with pytest.raises(InputError, match="takes the head's HOST:PORT"):
            RayExecutor(address, [tmp_path], None)


def test_without_ray_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"fleetgate\[ray\]"):
        RayExecutor(f"127.0.0.1:{free_port()}", [tmp_path], None)


def test_a_sweep_of_ones_own_task_gives_the_rows_that_it_gives_here(cluster, tmp_path):
    small = settings("rounds=1", "iterations=1", "fleet.rollout_steps=128", "release.max_episodes=30")
    sweep = [
        "sweep",
        ROOT / "examples/frozen_lake.toml",
        *small,
        "--vary=fleet.epochs=1,2",
        "--seeds=1",
        "--episodes=5",
    ]
    if ray := sys.modules.get("ray"):
        ray.shutdown()  # or this process would hold the cluster's CPUs
    there = fleetgate_json(*sweep, f"--out={tmp_path / 'ray'}", f"--ray={cluster.address}")
    assert there["rows"] == fleetgate_json(*sweep, f"--out={tmp_path / 'here'}", "--workers=1")["rows"]
