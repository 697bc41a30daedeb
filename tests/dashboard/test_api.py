"""The API against real runs: its numbers are the records', and no request makes it fail."""

import csv
import io
import math
import os
import shutil
import time

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from fleetgate.audit.counterfactuals import client_table
from fleetgate.federation.config_file import load_config
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.records import Status
from fleetgate.store.tables import round_table
from support.audit import sql, tamper
from support.dashboard import BEARER, HTTP, Dashboard
from support.federation import create, jump_config
from support.peer import peer_config, play_peers

ARMS = {"sgda": ["seed=1"], "sgda-2": ["seed=2"], "absolute": ["arm=E9p-N"], "study/fedavg": ["arm=E1"]}
TWIN = ["engine=twin", "clients=2", "ppo.rollout_steps=64", "driving.maps_per_stratum=1"]


@pytest.fixture(scope="module")
def stores(tmp_path_factory, pool, finished_run):
    folder, configs = tmp_path_factory.mktemp("runs"), {name: jump_config(*own) for name, own in ARMS.items()}
    configs["twin"] = load_config(None, "smoke", ["arm=E6", *TWIN])
    played = {name: finished_run(config, folder / name) for name, config in configs.items()}
    played["peers"] = play_peers(folder / "peers", peer_config(), pool)
    return played | {"new": create(folder / "new", jump_config("seed=3"))}


@pytest.fixture(scope="module")
def api(stores, tmp_path_factory):
    with Dashboard(tmp_path_factory.mktemp("log") / "log", stores["sgda"].folder.parent) as dashboard:
        yield dashboard


@pytest.fixture
def copy(stores):
    """A run that a test may change."""
    folder = shutil.copytree(stores["sgda"].folder, stores["sgda"].folder.with_name("copy"))
    yield EmbeddedStore(folder)
    shutil.rmtree(folder, ignore_errors=True)


def read_csv(response):
    assert response.headers["content-type"].startswith("text/csv")
    return list(csv.DictReader(io.StringIO(response.text)))


def test_runs_are_listed_paged_and_found_by_name_or_id(api, stores):
    everything = api.rows("/runs")
    statuses = dict.fromkeys(stores.keys() - {"peers"}, "completed") | {"new": "created"}
    assert {run["name"]: run["status"] for run in everything} == statuses
    assert {run["name"] for run in api.rows("/runs", every_kind=True)} == stores.keys()
    pages = [api.json("/runs", offset=offset, limit=2) for offset in (0, 2, 4, 6)]
    assert [run for page in pages for run in page["items"]] == everything
    assert {page["total"] for page in pages} == {6}
    (nested,) = api.rows("/runs", q="e1 STUDY")
    assert (nested["name"], nested["health"], nested["accepts"]) == ("study/fedavg", "untested", None)
    assert api.json(f"/runs/{nested['run_id']}")["key"] == nested["key"]
    assert api.json("/runs/new")["waiting_for"] == ["someone to resume it"]


def test_a_task_with_a_generic_cost_has_no_word_of_collisions(api):
    assert api.json("/words")["rates"]["cr"] == {"id": "CR", "words": "collisions", "heading": "collisions"}
    generic = api.json("/words", generic_cost=True)
    assert (generic["rates"]["cr"]["words"], "colli" in str(generic)) == ("episodes with a cost", False)


def test_a_run_is_found_by_its_arms_alias(api):
    (found,) = api.rows("/runs", q="No-Difficulty")
    assert (found["name"], found["arm"], found["arm_alias"]) == ("absolute", "E9p-N", "no-difficulty")


def test_an_arms_name_is_not_found_in_hashes(api, stores):
    folder = stores["absolute"].folder
    renamed = shutil.copytree(folder, folder.with_name("other-T3-E6-s0-0ae6b1c2d3"))
    try:
        assert {run["arm"] for run in api.rows("/runs", q="E6")} == {"E6"}
        assert [run["name"] for run in api.rows("/runs", q="0AE6b")] == [renamed.name]
    finally:
        shutil.rmtree(renamed)


def test_rounds_and_clients_are_the_exported_records_to_the_bit(api, stores):
    rounds = api.rows("/runs/sgda/rounds")
    assert rounds == [dict.fromkeys(rounds[0]) | row for row in round_table(stores["sgda"])[1]]
    exported = client_table(stores["sgda"])[1]
    served = [row for round_ in range(3) for row in api.rows(f"/runs/sgda/rounds/{round_}/clients")]
    assert {row.pop("cost_episodes") for row in served} == {None}  # which only a task with one generic cost has
    assert served == [{name: row.get(name) for name in served[0]} for row in exported]
    whole = read_csv(api.get("/runs/sgda/client-records.csv"))
    assert [(float(r["weight"]), float(r["dw_gate"])) for r in whole] == [(r["weight"], r["dw_gate"]) for r in exported]
    weights = [row["weight"] for row in exported]
    assert [value for row in api.rows("/runs/sgda/series/weight") for value in row["values"]] == weights
    assert [row["weight"] for row in api.rows("/runs/sgda/clients/2/rounds")] == weights[2::4]
    assert api.rows("/runs/sgda/clients")[2]["mean_weight"] == pytest.approx(sum(weights[2::4]) / 3)


@pytest.mark.parametrize("run", ["sgda", "absolute"])
def test_a_clients_steps_and_split_add_up(api, stores, run):
    for row in stores[run].rounds()[1].clients:
        path = f"/runs/{run}/rounds/1/clients/{row['client_id']}"
        assert sum(step["score_term"] for step in api.rows(f"{path}/steps")) == pytest.approx(row["score"], abs=1e-14)
        log_weight = sum(term["value"] for term in api.rows(f"{path}/split"))
        assert log_weight == pytest.approx(math.log(row["weight"]), abs=1e-14)
    open_gates = [api.rows(f"/runs/{run}/rounds/1/clients/{client}/counterfactuals")[0] for client in range(4)]
    assert sum(each["weight"] for each in open_gates) == pytest.approx(1)


def test_a_round_gives_its_tests_its_models_and_the_points_of_its_fit(api, stores):
    for record in stores["sgda"].rounds():
        path, summary = f"/runs/sgda/rounds/{record.round}", record.summary
        for test in api.rows(f"{path}/tests"):
            within = (
                test["bound"] >= test["margin"] if test["condition"] == "reward" else test["bound"] <= test["margin"]
            )
            assert test["passed"] == within
        assert [m["sha256"] for m in api.rows(f"{path}/candidates") if m["published"]] == [summary["model_sha256"]]
        assert api.json(path)["fit_round"] == [0, 0, 2][record.round]
        caps = sorted(point["cr_upper"] for point in api.rows(f"{path}/fit"))
        assert caps[math.ceil(0.9 * len(caps)) - 1] == summary["q"]
    assert api.rows("/runs/study~2ffedavg/rounds/0/tests") == []
    assert api.json("/runs/study~2ffedavg/rounds/0")["published"] == "avg"


def test_arms_pool_only_runs_that_are_alike_and_no_copies(api, stores, copy):
    rows = api.rows(
        "/comparison", run=["sgda", "sgda-2", "sgda", "absolute", "study~2ffedavg"], metric="reward", by="arm"
    )
    rewards = [stores[name].summaries()[1]["reward"] for name in ("sgda", "sgda-2")]
    assert {row["series"] for row in rows} == {"E6", "E9p-N"}
    unlike = api.rows("/comparison", run=["sgda", "copy", "twin"], by="arm")
    assert {(row["series"], row["runs"]) for row in unlike} == {("E6, like sgda", 1), ("E6, like twin", 1)}
    named = {row["series_words"] for row in api.rows("/comparison/runs", run=["sgda", "twin"], by="arm")}
    assert named == {"sgda-lag (E6), like sgda", "sgda-lag (E6), like twin"}
    assert rows[1] == {"series": "E6", "metric": "reward", "round": 1, "runs": 2} | {
        "mean": pytest.approx(sum(rewards) / 2),
        "lowest": min(rewards),
        "highest": max(rewards),
    }


def test_different_downloads_have_different_names(api):
    paths = [f"/runs/sgda/rounds/0/episodes.csv?candidate={name}" for name in ("agg", "avg")]
    paths += [f"/comparison.csv?run=sgda{more}" for more in ("", "&by=arm", "&metric=sr", "&run=twin")]
    paths += ["/runs.csv", "/runs.csv?q=a b", "/runs.csv?q=a/b"]
    names = [api.get(path).headers["Content-Disposition"] for path in paths]
    assert len(set(names)) == len(paths)
    assert names[0] == 'attachment; filename="sgda-rounds-0-episodes-agg.csv"'


def test_every_table_is_also_csv(api):
    paths = HTTP.get(f"{api.url}/openapi.json", headers=BEARER).json()["paths"]
    paged = [path for path, item in paths.items() if "limit" in [p["name"] for p in item["get"].get("parameters", [])]]
    assert len(paged) > 10
    paged.remove("/api/v1/runs/{run}/personal-models")  # which no run here has
    for template in paged:
        run = "peers" if "/peer-runs/" in template else "twin" if "/vehicles/" in template else "sgda"
        path = template.removeprefix("/api/v1").format(run=run, round=1, client=2, column="gate")
        rows, lines = api.rows(path, run="sgda"), read_csv(api.get(f"{path}.csv", params={"run": "sgda"}))
        assert len(lines) == len(rows) > 0, path
        columns = list(rows[0])
        if template.endswith("/series/{column}"):  # whose list of values becomes a column for each client
            columns = ["round", "client_0", "client_1", "client_2", "client_3"]
            assert list(rows[0]) == ["round", "values"]
        assert list(lines[0]) == columns, path
    scores = [
        [float(line[f"client_{c}"]) for c in range(4)] for line in read_csv(api.get("/runs/sgda/series/score.csv"))
    ]
    assert scores == [row["values"] for row in api.rows("/runs/sgda/series/score")]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/runs/nothing", 404, "there is no run 'nothing'"),
        ("/runs/..%2Fsgda", 404, "/openapi.json lists the routes"),
        ("/runs/sgda/rounds/99999", 404, "there is no round 99999: the run has finished 3"),
        (f"/runs/sgda/rounds/0/clients/{10**30}", 404, "clients 0 to 3"),
        (f"/runs/sgda/rounds/0/episodes/{10**30}", 404, "there is no episode"),
        ("/peer-runs/peers/rounds/99999/links", 404, "there is no round 99999"),
        ("/runs/sgda/rounds/last", 422, "`round` must be a whole number, not 'last'"),
        ("/comparison?run=sgda&by=seed", 422, "`by` must be 'run' or 'arm', not 'seed'"),
        ("/comparison", 422, "`run` is missing"),
        ("/runs/sgda/rounds/3", 404, "the run has finished 3"),
        ("/runs/new/rounds/0/tests.csv", 404, "the run has finished 0"),
        ("/runs/sgda/rounds/0/clients/4", 404, "clients 0 to 3"),
        ("/runs/sgda/rounds?limit=1001", 422, "`limit` must be 1000 or less"),
    ],
)
def test_what_is_not_there_is_refused_in_words(api, path, status, words):
    response = api.get(path)
    assert response.status_code == status
    assert words in response.json()["detail"]


def test_history_follows_a_rewind_an_edit_and_a_replaced_run(api, stores, copy):
    def weights():
        return [row["values"][0] for row in api.rows("/runs/copy/series/weight")]

    original = weights()
    with copy.lease() as lease:
        lease.keep_rounds(1)
        assert weights() == original[:1]
        for record in stores["sgda"].rounds(1):
            lease.commit_round(record)
    assert weights() == original
    tamper(copy, 0, lambda record: record["clients"][0].update(weight=0.5))
    assert weights() == [0.5, *original[1:]]
    shutil.rmtree(copy.folder)
    assert api.get("/runs/copy").status_code == 404
    shutil.copytree(stores["sgda-2"].folder, copy.folder)
    assert weights() == [record.clients[0]["weight"] for record in stores["sgda-2"].rounds()] != original


@pytest.mark.parametrize("damage", ["file", "field", "gap"])
def test_a_damaged_run_says_so_and_hides_no_other(api, copy, damage):
    if damage == "file":
        (copy.folder / "run.sqlite").write_bytes(b"no database" * 100)
    elif damage == "gap":
        sql(copy, "DELETE FROM rounds WHERE round = 1")
    else:
        tamper(copy, 1, lambda record: record["summary"].pop("label"))
    listed = {run["name"]: run for run in api.rows("/runs")}
    assert (listed["copy"]["status"], listed["sgda"]["status"]) == ("unreadable", "completed")
    response = api.get("/runs/copy")
    assert (response.status_code, response.json()) == (409, {"kind": "unreadable", "detail": listed["copy"]["reason"]})


def test_a_download_is_whole_or_refused(api, copy):
    sql(copy, "UPDATE rounds SET record = ? WHERE round = 2", b"{")
    response = api.get("/runs/copy/client-records.csv")
    assert response.status_code == 409
    assert "round 2" in response.json()["detail"]


def test_clients_are_alive_by_their_heartbeats_only_while_the_run_runs(api, copy):
    copy.set_progress({"client_silence": [2, 4, 60, None], "clients_awaited": [0, 2, 3]})
    with copy.lease() as lease:
        lease.set_status(Status("running"))
        assert [row["state"] for row in api.rows("/runs/copy/clients")] == ["training", "idle", "silent", "never heard"]
        os.utime(copy.folder / "progress.json", (0, time.time() - 60))  # as a suspended process leaves it
        assert api.json("/runs/copy")["stalled_seconds"] >= 60
        assert {row["state"] for row in api.rows("/runs/copy/clients")} == {None}
        copy.set_progress({"client_silence": [0] * 4})
    assert {row["state"] for row in api.rows("/runs/copy/clients")} == {None}


@pytest.mark.long
def test_generated_requests_get_no_server_error_and_only_what_the_schema_promises(api, stores):
    schema = schemathesis.openapi.from_url(f"{api.url}/openapi.json", headers=BEARER)
    checks = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
    keys = [run["key"] for run in api.rows("/runs")]

    def exercise(operation, mode, answers):
        first = "peers" if "/peer-runs/" in operation.path else "twin"

        @settings(max_examples=12, suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy(generation_mode=mode))
        def ask(case):
            # Left alone, nearly every request would name no run, and stop there.
            if (turn := len(answers)) % 3:
                real = {
                    "run": first if turn < 3 or first == "peers" else keys[turn // 3 % len(keys)],
                    "round": 1,
                    "client": 1,
                    "episode": 0,
                }
                real = real if turn % 3 == 1 else {"run": real["run"]}
                case.path_parameters.update({name: real[name] for name in real.keys() & case.path_parameters.keys()})
                case.query.update({"run": keys} if "run" in case.query else {})
            response = case.call(headers=BEARER)
            case.validate_response(response, checks=checks)
            assert response.status_code != 409, f"no run here is damaged: {response.text}"
            answers.append(response.status_code)

        ask()

    for operation in (found.ok() for found in schema.get_all_operations()):
        exercise(operation, schemathesis.GenerationMode.POSITIVE, answers := [])
        assert 200 in answers or 202 in answers, operation.label
        if operation.query or len(operation.path_parameters) > 1:
            exercise(operation, schemathesis.GenerationMode.NEGATIVE, answers)
