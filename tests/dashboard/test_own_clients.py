"""Clients with worlds and models of their own, the rates of their vehicles' classes, and the baselines' words."""

import csv
import re
import shutil
from statistics import fmean

import pytest
from playwright.sync_api import expect

from fleetgate.core.errors import RunFailedError
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.server.runner import run_to_end
from fleetgate.sim.episode import count
from fleetgate.store.contents import episode_results
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.releases import promote
from support.audit import Drawn
from support.dashboard import PHONE, Dashboard, bare_ids, cut_off, panel, visiting
from support.federation import create, jump_config
from support.personal_runs import TYPED, personal_config, personal_run
from support.processes import eventually

RATES = ("sr", "cr", "c_ind")


def drawn(folder, config, evaluator=None):
    store, fleet = create(folder, config), Drawn(config)
    run_to_end(store, config, fleet, evaluator or fleet)
    return store


@pytest.fixture(scope="module")
def runs(tmp_path_factory, pool):
    folder, worlds = tmp_path_factory.mktemp("runs"), {"van": 'vehicle="heavy", delay=2', "car": 'vehicle="light"'}
    with pytest.raises(RunFailedError):
        personal_run(folder / "unfinished", "rounds=12", "release.candidates=1", fails_in=11)
    twin = personal_config(worlds, "rounds=1", "scoring.episodes=1", "release.max_episodes=6")
    return {
        "mixed": personal_run(folder / "mixed"),
        "unfinished": EmbeddedStore(folder / "unfinished"),
        "twin": drawn(folder / "twin", twin, PoolEvaluator(twin, pool)),
        **{
            arm: drawn(folder / arm, jump_config(f"arm={arm}", "release.enabled=true", "defence.enabled=false"))
            for arm in ("fedadam", "fleet-local")
        },
    }


@pytest.fixture(scope="module")
def dashboard(runs, tmp_path_factory):
    with Dashboard(tmp_path_factory.mktemp("log") / "log", runs["mixed"].folder.parent) as served:
        yield served


def driven(store, purpose):
    (results,) = episode_results(store, store.rounds()[-1], purpose)
    return results


def mishaps(results):
    return [sum(each.unsafe for each in results), sum(each.outcome == "timeout" for each in results)]


def test_a_class_has_the_rates_of_the_model_that_each_of_its_clients_is_handed(dashboard, runs):
    handed = [count(driven(runs["mixed"], name)).rates() for name in ("personal_0", "global_1", "global_2")]
    found = dashboard.json("/runs/mixed/vehicles")
    heavy, light = found["classes"]
    assert (found["source"], found["unrated"]) == ("personal tests", [3])
    assert (heavy["vehicle"], heavy["clients"], light["vehicle"]) == ("heavy", 2, "light")
    for rate in RATES:
        assert heavy[rate] == pytest.approx((handed[0][rate] + handed[1][rate]) / 2)
        assert light[rate] == pytest.approx(handed[2][rate])
    assert handed[2]["sr"] < handed[1]["sr"], "so SR alone would name another"
    assert (found["worst"]["client_id"], found["worst"]["tied"]) == (1, 0)


def test_the_personal_models_csv_has_each_tests_rates(dashboard, runs):
    lines = list(csv.DictReader(dashboard.get("/runs/mixed/personal-models.csv").text.splitlines()))
    assert [line["outcome"] for line in lines] == ["RELEASE", "WORSE", "WORSE", "UNTESTED"]
    for side in ("personal", "global"):
        assert float(lines[1][f"{side}_sr"]) == pytest.approx(count(driven(runs["mixed"], f"{side}_1")).rates()["sr"])


def test_before_the_end_a_class_has_its_clients_latest_scores(dashboard, runs):
    found = dashboard.json("/runs/unfinished/vehicles")
    rows = [row for record in runs["unfinished"].rounds(1) for row in record.clients if row["client_id"] < 2]
    assert (found["source"], found["unrated"], "latest 10 rounds" in found["words"]) == ("own scores", [3], True)
    assert found["classes"][0]["c_ind"] == pytest.approx(fmean(row["cr"] + row["v"] for row in rows))
    assert found["classes"][0]["episodes"] == sum(row["n_episodes"] for row in rows)
    assert dashboard.rows("/runs/unfinished/personal-models") == []
    assert "tested at the run's end" in dashboard.json("/runs/unfinished/clients/0")["words"][1]


def test_from_the_worst_client_to_its_world_and_the_personal_models(browser, dashboard, runs):
    store = EmbeddedStore(shutil.copytree(runs["mixed"].folder, runs["mixed"].folder.with_name("copy")))
    with visiting(browser, dashboard, "/runs/copy", viewport=PHONE) as page:
        expect(page.locator(".callout").first).to_contain_text("1 of 4 clients")
        expect(panel(page, "Classes of vehicle")).to_contain_text(f"Client 1 ({TYPED}; vehicle heavy)")
        assert (bare_ids(page), cut_off(page)) == ([], [])
        panel(page, "Classes of vehicle").get_by_role("link", name="Client 1").click()
        expect(panel(page, "Its world")).to_contain_text(re.compile(f"{re.escape(TYPED)}.*1,600 kg.*0.5 the usual"))
        expect(panel(page, "Its model")).to_contain_text("was worse than the global one, so that client is handed the")
        assert (bare_ids(page), cut_off(page)) == ([], [])
        page.get_by_role("link", name="Previous client").click()
        expect(panel(page, "Its world")).to_contain_text(re.compile("2 steps, 0.2 s.*SX straight, crossroads"))
        expect(panel(page, "Its model")).to_contain_text("passed its test")
        page.goto("/runs/copy/rounds/1/clients/3")
        expect(panel(page, "Its world")).to_contain_text("which the server does not know")

        page.goto("/runs/copy/releases")
        rows = panel(page, "Personal models").locator("tbody tr")
        expect(rows).to_contain_text(["passedpersonal", "worseglobal", "worseglobal", "untestedglobal"])
        assert (bare_ids(page), cut_off(page)) == ([], [])
        promote(store, 0, "to try it")
        expect(panel(page, "Personal models")).to_contain_text("Those that passed are withdrawn")
        expect(rows.first).to_contain_text("passedglobal")
    assert dashboard.json("/runs/copy/vehicles")["source"] == "own scores"


def test_a_personal_tests_episodes_are_its_clients_own_and_replay_exactly(browser, dashboard, runs):
    personal, common = (driven(runs["twin"], name) for name in ("personal_1", "global_1"))
    rows = sorted(dashboard.rows("/runs/twin/rounds/0/episodes", client=1), key=lambda row: row["episode"])
    assert [(row["scenario"], row["candidate_reward"], row["prev_reward"]) for row in rows] == [
        ("car", new.reward, old.reward) for new, old in zip(personal, common, strict=True)
    ]
    with visiting(browser, dashboard, "/runs/twin/rounds/0/clients/1") as page:
        page.get_by_role("link", name="Its test's episodes").click()
        expect(page.get_by_role("heading", name="Client 1: the personal model beside the global model")).to_be_visible()
        page.get_by_role("link", name="Replay the most different").click()
        page.get_by_role("link", name="Next episode").click()
        expect(page.locator("figcaption")).to_contain_text(["Personal model personal_1", "Global model global_1"])
        expect(page.locator("figcaption")).to_contain_text(["matches the record"] * 2)

    assert eventually(lambda: dashboard.get("/runs/twin/failures?client=1").status_code == 200)
    found = dashboard.json("/runs/twin/failures", client=1)
    assert (found["client"], found["is_personal"], found["is_release"]) == (1, False, True)
    counts = [sum(row["episodes"] for row in found[kind]) for kind in ("causes", "timeouts")]
    assert counts == mishaps(common) != mishaps(personal)


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/runs/mixed/rounds/1/episodes?client=3", "was not tested"),
        ("/runs/mixed/rounds/1/episodes?client=4", "there is no client 4"),
        ("/runs/mixed/rounds/0/episodes?client=0", "round 0 tested no"),
        ("/runs/mixed/rounds/1/episodes?client=0&candidate=agg", "it has personal"),
        ("/runs/fedadam/failures?client=0", "tested no personal model"),
        ("/runs/fedadam/vehicles", "not driving"),
    ],
)
def test_what_a_client_lacks_is_named(dashboard, path, words):
    answer = dashboard.get(path)
    assert (answer.status_code, words in answer.json()["detail"]) == (404, True)


def test_the_baselines_are_not_called_what_they_are_not(browser, dashboard):
    with visiting(browser, dashboard, "/runs/fedadam/rounds/0") as page:
        expect(page.locator(".lead").first).to_contain_text("the optimised average became the working model")
        page.goto("/runs/fleet-local/rounds/0")
        expect(page.locator(".lead").first).to_contain_text("The release test judges them together")
