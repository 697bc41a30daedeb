"""Every command that takes a run, on Redis and MinIO; and copying between stores."""

import json
import os
import secrets
import shutil
import signal
import subprocess
from functools import partial

import pytest

from fleetgate.core.errors import InputError
from fleetgate.federation.definition import define_run
from fleetgate.store.copying import copy_run
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.prune import prune
from fleetgate.store.records import Status
from fleetgate.store.remote import RemoteCatalog
from fleetgate.store.settings import store_settings
from support.federation import JUMP, create, jump_config, without_timing
from support.forking import popen
from support.processes import FLEETGATE, eventually, fleetgate, fleetgate_json, settings
from support.servers import ROOT

SIZE = ["clients=2", "ppo.rollout_steps=2048", "acceptance.n_eval=600"]
RUN = ["run", "--preset=smoke", "--workers=1", *settings(*JUMP, *SIZE)]


@pytest.fixture(scope="module")
def unbroken(finished_run):
    return finished_run(jump_config(*SIZE))


@pytest.fixture
def here(servers, tmp_path):
    """How to run a command in a new folder, with a new store configured."""
    return {"env": os.environ | servers.environment(secrets.token_hex(8)), "cwd": tmp_path}


def catalog(here):
    return RemoteCatalog(store_settings(here["env"]))


def running(**options):
    return popen([FLEETGATE, *RUN], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


def has_a_round(remote, run_id):
    return eventually(lambda: (store := remote.find(run_id)) and store.rounds_done())


@pytest.mark.long
def test_a_run_moves_from_the_store_to_a_folder_and_back_and_commands_read_both_alike(
    here, servers, unbroken, tmp_path
):
    here["env"] |= servers.temporary_keys()  # whose token the aggregator and the audit need too
    run_id, cli = unbroken.header.run_id, partial(fleetgate_json, **here)
    # A service's own settings, left in the shell, must not reach the processes of a local run.
    stray = here | {"env": here["env"] | {"FLEETGATE_SCENARIO": "nowhere", "FLEETGATE_METRICS": "nowhere"}}
    with running(**stray) as run:
        assert has_a_round(catalog(here), run_id)
        run.send_signal(signal.SIGINT)
        assert f"fleetgate resume {run_id}" in run.communicate()[1]
    assert cli("status")["status"] == "interrupted"

    assert fleetgate("copy", run_id, "--to", "my folder", **here).returncode == 0
    assert fleetgate_json("resume", tmp_path / "my folder", "--transport=inprocess")["status"] == "completed"
    resumed = fleetgate("resume", run_id, "--json", **here)
    assert (json.loads(resumed.stdout)["status"], "the audit stopped" in resumed.stderr) == ("completed", False)
    for store in (EmbeddedStore(tmp_path / "my folder"), catalog(here).find(run_id)):
        assert without_timing(store) == without_timing(unbroken)

    assert fleetgate("copy", run_id, "--to", "backup", **here).returncode == 0
    for command in (["show"], ["status"], ["evaluate", "--against=initial", "--episodes=2", "--workers=1"]):
        assert cli(*command, run_id) == cli(*command, "backup")
    names = {"clients": "c.csv", "rounds": "r.jsonl", "episodes": "e.csv", "model": "m.safetensors"}
    for run in (run_id, "backup"):
        flags = [f"--{what}={run}-{name}" for what, name in names.items()]
        assert fleetgate("export", run, *flags, **here).returncode == 0
    for name in names.values():
        assert (tmp_path / f"{run_id}-{name}").read_bytes() == (tmp_path / f"backup-{name}").read_bytes()
    assert fleetgate("prune", run_id, **here).stdout == fleetgate("prune", "backup", **here).stdout != ""
    assert [(row["run"], row["status"]) for row in cli("runs")] == [(run_id, "completed")]
    assert f"did you mean {run_id!r}" in fleetgate("show", run_id[:-1], **here).stderr


def test_a_format_1_run_is_copied_into_the_store_and_resumes_there(here, tmp_path):
    old = EmbeddedStore(shutil.copytree(ROOT / "tests/store/format_1", tmp_path / "old"))
    assert "1 new round" in fleetgate("copy", "old", "--to-store", **here).stdout
    assert catalog(here).find(old.header.run_id).rounds() == old.rounds()
    assert fleetgate_json("resume", old.header.run_id, "--transport=inprocess", **here)["rounds_done"] == 2


def test_a_copy_adds_what_is_new_and_never_loses_a_round(here, unbroken, tmp_path):
    remote = catalog(here)
    assert copy_run(unbroken, None, remote.create).rounds_added == 3
    (store,) = remote.runs()
    assert copy_run(unbroken, store, remote.create)[1:] == (0, 0)
    assert {name: store.get_document(name) for name in store.documents()} == {
        name: unbroken.get_document(name) for name in unbroken.documents()
    }
    assert copy_run(create(tmp_path / "empty", jump_config(*SIZE)), store, remote.create)[1:] == (0, 0)
    assert (store.status().state, store.rounds()) == ("completed", unbroken.rounds())

    prune(store)
    thin = copy_run(store, None, partial(EmbeddedStore.create, tmp_path / "thin")).target
    assert (thin.rounds(), prune(thin).models) == (unbroken.rounds(), 0)


def test_a_store_that_lost_only_its_bucket_is_mended_by_a_backup_or_rewound_to_an_older_one(here, servers, unbroken):
    store = copy_run(unbroken, None, catalog(here).create).target
    store.put_document("environment-from-round-2.json", b"{}")
    older = EmbeddedStore(shutil.copytree(unbroken.folder, here["cwd"] / "older"))
    with older.lease() as lease:
        lease.keep_rounds(1)
        lease.set_status(Status("running"))
    servers.minio.kill()
    shutil.rmtree(servers.folder / "minio")
    servers.minio.start()
    assert "is missing from S3" in fleetgate("export", store.name, "--clients=c.csv", **here).stderr
    refused = fleetgate("copy", "older", "--to-store", **here)
    assert (refused.returncode, "With --rewind" in refused.stderr, store.rounds_done()) == (2, True, 3)
    assert "interrupted there, with 1 round." in fleetgate("copy", "older", "--to-store", "--rewind", **here).stdout
    assert copy_run(unbroken, store, None).rounds_added == 2
    assert (store.rounds(), store.get_document("seeds.json")) == (
        unbroken.rounds(),
        unbroken.get_document("seeds.json"),
    )


def test_one_damaged_run_in_redis_hides_no_other(here, unbroken):
    remote = catalog(here)
    whole = copy_run(unbroken, None, remote.create).target
    damaged, redis = remote.create(*define_run(jump_config())), remote.connections[0]
    redis.command("HSET", f"{redis.prefix}:run:{damaged.name}", "header", "{")
    assert [store.name for store in remote.runs()] == [whole.name]
    assert remote.unreadable() == [f"the header of {damaged.name} is damaged"]


def test_a_copy_refuses_another_run_and_another_history(unbroken, tmp_path):
    with pytest.raises(InputError, match="holds another run"):
        copy_run(unbroken, create(tmp_path / "other", jump_config()), None)
    forked, first = create(tmp_path / "forked", jump_config(*SIZE)), unbroken.rounds()[0]
    with forked.lease() as lease:
        first.summary["model_sha256"] = "0" * 64
        lease.commit_round(first)
    with pytest.raises(InputError, match="has played round 0 to another result"):
        copy_run(unbroken, forked, None)
    assert forked.rounds() == [first]


@pytest.mark.long
def test_a_local_run_whose_redis_stays_down_fails_with_the_reason_and_resumes(here, servers, unbroken):
    here["env"] |= {"FLEETGATE_STORE_DEADLINE": "2", "FLEETGATE_LEASE_SECONDS": "2"}
    run_id = unbroken.header.run_id
    with running(**here) as run:
        assert has_a_round(catalog(here), run_id)
        servers.redis.kill()
        _, errors = run.communicate()
    assert (run.returncode, "could not be reached for 2 s" in errors) == (2, True)
    assert "Redis at 127.0.0.1" in fleetgate("show", run_id, **here).stderr
    servers.redis.start()
    shown = fleetgate_json("show", run_id, **here)
    assert (shown["status"], shown["reason"] in errors) == ("failed", True)
    assert fleetgate_json("resume", run_id, "--transport=inprocess", **here)["status"] == "completed"
    assert without_timing(catalog(here).find(run_id)) == without_timing(unbroken)
