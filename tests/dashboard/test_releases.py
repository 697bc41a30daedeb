"""The release at the head of a run's page, and the pages of releases and failures."""

import re

import pytest
from playwright.sync_api import expect

from fleetgate.federation.config_file import load_config
from fleetgate.replay.stored import Comparison
from fleetgate.store.releases import roll_back
from support.dashboard import PHONE, Dashboard, bare_ids, cut_off, panel, visiting
from support.processes import eventually
from support.releases import FAIR, GOOD, IDLE, POOR, RECKLESS, scripted_run

TYPED = "<img src=x onerror=alert(1)>"
DRIVING = ["engine=twin", "initial_model=theta_0", "clients=2", "rounds=1", "driving.maps_per_stratum=1"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory, finished_run):
    folder = tmp_path_factory.mktemp("runs")
    return {
        "story": scripted_run(folder / "story", [IDLE, FAIR, POOR, RECKLESS, GOOD], "defence.enabled=false"),
        "twin": finished_run(load_config(None, "smoke", [*DRIVING, "release.max_episodes=24"]), folder / "twin"),
    }


@pytest.fixture(scope="module")
def dashboard(runs, tmp_path_factory):
    with Dashboard(tmp_path_factory.mktemp("log") / "log", runs["twin"].folder.parent) as served:
        yield served


def test_the_run_page_opens_with_the_release_and_follows_a_rollback_by_hand(browser, dashboard, runs):
    against = dashboard.json("/runs/story/release")["against_start"]
    with visiting(browser, dashboard, "/runs/story", viewport=PHONE) as page:
        first = page.locator(".callout").first
        expect(first).to_contain_text("The release is the model of round 3")
        expect(first).to_contain_text(f"succeeds in {against['sr']['release']:.0%} (the start: 0%)")
        page.get_by_role("link", name="Releases and their evidence").click()
        expect(panel(page, "Tests").locator("tbody tr")).to_have_count(7)
        expect(panel(page, "Tests")).to_contain_text("rolled back")
        roll_back(runs["story"], TYPED)
        expect(page.locator(".callout").first).to_contain_text("The release is the model of round 0")
        expect(panel(page, "What was handed out").locator("tbody tr").first).to_contain_text(TYPED)
        assert (bare_ids(page), cut_off(page)) == ([], [])


def test_the_failures_are_those_of_the_tests_own_episodes_and_lead_to_their_replays(browser, dashboard, runs):
    assert eventually(lambda: dashboard.get("/runs/twin/failures").status_code == 200)
    found, results = dashboard.json("/runs/twin/failures"), Comparison(runs["twin"]).results()
    assert sum(cause["episodes"] for cause in found["causes"]) == sum(result.unsafe for result in results) > 0
    with visiting(browser, dashboard, "/runs/twin") as page:
        expect(page.locator(".callout").first).to_contain_text("Nothing is released")
        page.get_by_role("link", name="Where it fails").click()
        expect(panel(page, "Causes").locator("tbody tr")).to_have_count(len(found["causes"]))
        expect(panel(page, "Where on the road").locator("figure svg").first).to_be_visible()
        assert bare_ids(page) == []
        panel(page, "Causes").get_by_role("link", name=re.compile("Replay episode")).first.click()
        expect(page.get_by_role("heading", name=re.compile("Release release_0"))).to_be_visible()
        assert bare_ids(page) == []


def test_a_task_without_a_road_has_no_failures_to_show(dashboard):
    answer = dashboard.get("/runs/story/failures")
    assert (answer.status_code, "has no road" in answer.json()["detail"]) == (404, True)
