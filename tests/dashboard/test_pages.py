"""The views, in Chromium, against real runs."""

import csv
import math
import re
import shutil
import threading
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from fleetgate.audit.explain import explain
from fleetgate.core.errors import RunFailedError
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.client.site import Site
from fleetgate.federation.config_file import load_config
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.server.inbox import Inbox
from fleetgate.federation.server.runner import run_to_end
from fleetgate.report.wording import MARKS
from fleetgate.store.catalog import open_catalog
from fleetgate.store.copying import copy_run
from fleetgate.store.records import Status
from fleetgate.store.settings import store_settings
from support.dashboard import PHONE, Dashboard, bare_ids, cut_off, panel, settled, visiting
from support.federation import create, jump_config
from support.servers import StoreServers

TWIN = ["engine=twin", "rounds=3", "scoring.episodes=4", "acceptance.n_eval=12", "ppo.rollout_steps=256"]
TWIN += ["driving.maps_per_stratum=1"]
TYPED = '=1+1 <img src=x onerror=alert(1)> {a|b} "d\N{LATIN SMALL LETTER E WITH ACUTE}j\N{SNOWMAN}" 50%?#'


@pytest.fixture(scope="module")
def runs(tmp_path_factory, finished_run):
    folder = tmp_path_factory.mktemp("runs")
    configs = {
        "twin": load_config(None, "smoke", ["arm=E6", *TWIN]),
        "fedavg": jump_config("arm=E1"),
        TYPED: jump_config(),
    }
    return {name: finished_run(config, folder / name) for name, config in configs.items()}


@pytest.fixture(scope="module")
def dashboard(runs, tmp_path_factory):
    with Dashboard(tmp_path_factory.mktemp("log") / "log", runs["twin"].folder.parent) as served:
        yield served


def written(value, form):
    return format(value, form).replace("-", "\N{MINUS SIGN}")


def as_weight(value):
    return f"{value:.4f}" if value >= 1e-3 else written(value, ".1e").replace("\N{MINUS SIGN}0", "\N{MINUS SIGN}")


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    assert download.value.suggested_filename.endswith(".csv")
    return list(csv.DictReader(download.value.path().read_text().splitlines()))


def test_from_the_runs_to_a_clients_weight_and_back(browser, dashboard, runs):
    record = runs["twin"].rounds()[1]
    summary, client = record.summary, record.clients[2]
    with visiting(browser, dashboard) as page:
        page.get_by_role("link", name="twin").click()
        decisions = panel(settled(page), "Decisions").get_by_role("link")
        expect(decisions.locator(".decision")).to_have_text([row["label"][0] for row in runs["twin"].summaries()])
        for title in ("Outcomes", "Effective clients", "Collision cap", "Sharpness", "Multipliers"):
            expect(panel(page, title).locator(".chart svg")).to_contain_text("Round")

        decisions.nth(1).click()
        expect(page.locator("h1")).to_contain_text(f"Round 1{MARKS[summary['label']]}")
        expect(page.get_by_text("The acceptance test has too little power with 12 episodes")).to_be_visible()
        intervals = page.get_by_role("img", name="intervals for reward")
        expect(intervals).to_contain_text(f"margin {written(summary['reward_margin'], '+.2f')}")
        for name, words in {"agg": "weighted", "avg": "trimmed", "ft": "fine-tuned"}.items():
            expect(intervals).to_contain_text(f"{'✗' if 'reward' in summary[f'{name}_failed'] else '✓'} {words}")
        expect(page.get_by_role("img", name="over difficulty")).to_have_count(3)

        page.get_by_role("link", name="Client 2").click()
        expect(page).to_have_url("/runs/twin/rounds/1/clients/2")
        page.reload()
        for sentence in explain(runs["twin"], 1, 2).sentences:
            expect(page.locator("main")).to_contain_text(sentence)
        steps = panel(page, "From counts to weight")
        expect(steps.get_by_role("row", name="Collisions")).to_contain_text(f"{client['collisions']} of 4")
        expect(steps.locator(".figure").last).to_have_text(as_weight(client["weight"]))
        expect(panel(page, "The exact split")).to_contain_text(f"log w = {written(math.log(client['weight']), '.6f')}")
        expect(panel(page, "Counterfactuals")).to_contain_text("Not additive")
        expect(panel(page, "Counterfactuals").locator("tbody tr")).to_have_count(6)
        page.go_back()
        expect(page).to_have_title("Round 1 · twin · Fleetgate")


@pytest.mark.parametrize("run", ["twin", "fedavg"])
def test_every_view_draws_fits_a_laptop_and_offers_each_table_as_csv(browser, dashboard, run):
    with visiting(browser, dashboard, viewport={"width": 1024, "height": 700}, color_scheme="dark") as page:
        for path in ("/", f"/runs/{run}", f"/runs/{run}/rounds/2", f"/runs/{run}/rounds/2/clients/3"):
            page.goto(path)
            assert not re.search(r"NaN|undefined|null|Loading|could not be", settled(page).inner_text("body")), path
            assert page.evaluate("document.documentElement.scrollWidth") <= 1024
            tables = page.locator("section:has(table)").all()
            assert tables
            for section in tables:
                rows = downloaded(page, section.get_by_role("link", name="CSV:").first)
                assert len(rows) == section.locator("tbody tr").count()


def test_headings_and_legends_lead_with_words(browser, dashboard):
    views = ("", "/releases", "/rounds/1", "/rounds/1/clients/2", "/rounds/1/episodes")
    with visiting(browser, dashboard) as page:
        for path in ("/?by=arm", "/runs/fedavg", *(f"/runs/twin{view}" for view in views)):
            page.goto(path)
            assert bare_ids(settled(page)) == [], path
        page.locator("h1").evaluate("heading => heading.textContent = 'C_ind by round'")
        assert bare_ids(page) == ["C_ind by round"]


def test_the_ids_follow_the_words_and_a_folded_legend_explains_them(browser, dashboard):
    with visiting(browser, dashboard, viewport=PHONE) as page:
        expect(page.get_by_role("row", name="twin")).to_contain_text("sgda-lag (E6)")
        page.get_by_role("link", name="twin").click()
        expect(panel(page, "Weights")).to_contain_text("safety-gated, difficulty-aware aggregation (SGDA)")
        expect(panel(page, "Rounds").get_by_title("Unsafe episodes (C_ind)")).to_have_text("Unsafe")
        term = page.locator("#glossary").get_by_text("Effective clients (exp(H))")
        expect(term).to_be_hidden()
        page.get_by_text("What the words mean").click()
        expect(term).to_be_visible()
        assert (bare_ids(page), cut_off(page)) == ([], [])


def test_the_heat_map_shades_each_cell_by_its_weight_and_opens_it(browser, dashboard, runs):
    weights = [[row["weight"] for row in record.clients] for record in runs["twin"].rounds()]
    pixels = """async (image) => {
        const picture = new Image();
        picture.src = image.href.baseVal;
        await picture.decode();
        const pen = new OffscreenCanvas(picture.width, picture.height).getContext("2d");
        pen.drawImage(picture, 0, 0);
        return [...pen.getImageData(0, 0, picture.width, picture.height).data];
    }"""
    with visiting(browser, dashboard, "/runs/twin") as page:
        image = panel(page, "Weights").locator("image")
        expect(image).to_have_attribute("preserveAspectRatio", "none")
        rgba = image.evaluate(pixels)
        cells = [(weights[i % 3][i // 3], rgba[4 * i + 2] - rgba[4 * i]) for i in range(12)]
        telling = [(weight > 0.25, blueness > 0) for weight, blueness in cells if abs(weight - 0.25) > 0.02]
        assert set(telling) == {(True, True), (False, False)}
        box = image.bounding_box()
        image.click(position={"x": box["width"] * 2.5 / 3, "y": box["height"] * 1.5 / 4})
        expect(page).to_have_url("/runs/twin/rounds/2/clients/1")


@pytest.mark.long
def test_the_keyboard_reaches_rounds_cells_and_clients(browser, dashboard, runs):
    def tab_to(locator):
        for _ in range(40):
            page.keyboard.press("Tab")
            if locator.evaluate("element => element.contains(document.activeElement)"):
                return
        pytest.fail("Tab never reaches it")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    with visiting(browser, dashboard, "/runs/twin") as page:
        tab_to(page.locator(".timeline"))
        press("ArrowLeft", "ArrowLeft", "Enter")
        expect(page.locator("h1")).to_contain_text("Round 0")
        press("]")
        expect(page.locator("h1")).to_contain_text("Round 1")
        tab_to(settled(page).get_by_role("img", name="Success (SR), lower bound"))
        press("Home")
        easiest = min(runs["twin"].rounds()[1].clients, key=lambda row: row["d"])["client_id"]
        expect(page.locator(".tip:visible")).to_contain_text(f"Client {easiest}")
        press("Enter")
        expect(page).to_have_url(f"/runs/twin/rounds/1/clients/{easiest}")

        page.goto("/runs/twin")
        tab_to(panel(settled(page), "Outcomes"))
        press("End")
        expect(page.locator(".tip:visible")).to_contain_text(f"{runs['twin'].summaries()[2]['c_ind']:.3f}")
        tab_to(panel(page, "Weights").locator(".chart"))
        press("ArrowLeft", "ArrowLeft", "ArrowDown")
        expect(page.locator(".tip:visible")).to_have_count(1)  # the other chart's takes a moment to fade
        expect(page.locator(".tip:visible")).to_contain_text(as_weight(runs["twin"].rounds()[1].clients[1]["weight"]))
        tab_to(page.get_by_role("button", name="Latest weight"))
        press("Enter", "Enter")
        heaviest = max(runs["twin"].rounds()[2].clients, key=lambda row: row["weight"])["client_id"]
        expect(panel(page, "Clients").locator("tbody a").first).to_have_text(f"Client {heaviest}")

        # Back returns to the same order, scroll and link.
        panel(page, "Clients").locator("tbody a").first.focus()
        scrolled = page.evaluate("scrollY")
        press("Enter")
        expect(page.locator("h1")).to_contain_text(f"Client {heaviest} in round 2")
        page.go_back()
        expect(panel(page, "Clients").locator("tbody a").first).to_be_focused()
        assert page.evaluate("scrollY") == scrolled > 0


def test_a_comparison_lives_in_its_address(browser, dashboard):
    with visiting(browser, dashboard) as page:
        page.get_by_label(f"Chart {TYPED}").uncheck()
        page.get_by_label("Show").select_option("clients_sr")
        page.get_by_label("A line for").select_option("arm")
        query = parse_qs(urlsplit(page.url).query)
        assert (set(query["run"]), query["metric"], query["by"]) == ({"twin", "fedavg"}, ["clients_sr"], ["arm"])
        page.reload()
        assert set(panel(settled(page), "Compare").locator(".legend span").all_inner_texts()) == {
            "fedavg-ppo (E1), 1 seed",
            "sgda-lag (E6), 1 seed",
        }
        expect(page.get_by_label(f"Chart {TYPED}")).not_to_be_checked()
        page.goto("/?run=twin&run=deleted")
        expect(panel(page, "Compare")).to_contain_text("Gone or unreadable: deleted.")
        expect(panel(page, "Compare").locator(".legend")).to_have_text("twin")


def test_what_users_typed_stays_text(browser, dashboard, runs):
    with runs[TYPED].lease() as lease:
        lease.set_status(Status("failed", f"@{TYPED}"))
    with visiting(browser, dashboard) as page:
        page.get_by_role("img", name="The chosen runs").press("Home")
        expect(page.locator(".tip")).to_contain_text(TYPED[-32:])
        expect(page.locator(".legend")).to_contain_text(TYPED)
        rows = downloaded(page, page.get_by_role("link", name="CSV: runs"))
        assert {(row["name"], row["reason"]) for row in rows if row["reason"]} == {(f"'{TYPED}", f"'@{TYPED}")}
        expect(page.locator("main img")).to_have_count(0)
        page.get_by_role("link", name=TYPED, exact=True).click()
        page.reload()
        expect(page.locator("h1")).to_contain_text(TYPED)
        expect(page.locator(".callout.bad")).to_contain_text(f"This run failed in round 3. @{TYPED}")
        expect(page.locator("main img")).to_have_count(0)


def test_loading_and_wrong_addresses_say_what_is_going_on(browser, dashboard):
    with visiting(browser, dashboard, "/runs/nothing") as page:
        expect(page.locator("main")).to_contain_text("There is no run 'nothing'")
        page.goto("/runs/twin/rounds/7")
        expect(page.locator("main")).to_contain_text("There is no round 7: the run has finished 3")
        page.goto("/runs/twin/rounds/99999")
        expect(page.locator("main")).to_contain_text("There is no round 99999: the run has finished 3")
        assert page.goto("/run/twin").status == 404
        expect(page.locator("main")).to_contain_text("There is no page at /run/twin.")
        page.goto("/?offset=500")
        expect(page.get_by_role("link", name="twin")).to_be_visible()
        held = []
        page.route(re.compile("series/weight.*offset"), lambda route: held.append(route))
        page.goto("/runs/twin")
        expect(panel(page, "Outcomes").locator("svg").last).to_be_visible()
        expect(panel(page, "Weights")).to_contain_text("Loading…")
        held[0].continue_()
        expect(panel(page, "Weights").locator("image")).to_be_visible()


@pytest.mark.long
def test_a_run_is_followed_live_from_an_empty_folder_to_its_failure(browser, tmp_path, pool):
    config = jump_config("rounds=4")
    with Dashboard(tmp_path / "log", tmp_path) as served, visiting(browser, served) as page:
        expect(page.locator("main")).to_contain_text("There are no runs here yet")
        store = create(tmp_path / "live", config)
        page.get_by_role("link", name="live").click()
        expect(page.locator("main")).to_contain_text("This run has not started")

        inbox, proceed = Inbox(store.header.run_id, config), threading.Semaphore(0)

        class Gated(PoolEvaluator):
            def finetune(self, model, episodes):
                proceed.acquire()
                if store.rounds_done() == 2:
                    raise RunFailedError("the evaluator is gone")
                return super().finetune(model, episodes)

        def in_thread(work):
            threading.Thread(target=work, daemon=True).start()

        def aggregate():
            with suppress(RunFailedError):
                run_to_end(store, config, inbox, Gated(config, pool))
            inbox.finish()

        in_thread(aggregate)
        in_thread(Site(config, range(3), inbox, pool, ClientMemory(tmp_path / "a")).serve)
        expect(panel(page, "Clients")).to_contain_text(re.compile("3 of 4 alive.*1 never heard"))
        in_thread(Site(config, [3], inbox, pool, ClientMemory(tmp_path / "b")).serve)
        proceed.release()
        expect(panel(page, "Clients")).to_contain_text("4 of 4 alive")
        rounds = panel(page, "Decisions").get_by_role("link")
        expect(rounds).to_have_count(1)
        rounds.first.focus()
        row = panel(page, "Clients").locator("tbody tr").first.element_handle()
        proceed.release(2)
        expect(rounds).to_have_count(2)
        expect(rounds.first).to_be_focused()
        expect(page.locator(".timeline a[tabindex='0']")).to_have_count(1)
        expect(
            panel(page, "Clients").locator("tbody tr").first.get_by_role("cell", name="2", exact=True)
        ).to_be_visible()
        assert row.evaluate("row => row.isConnected"), "a click or a selection in it would have been lost"
        expect(page.locator(".callout.bad")).to_contain_text("This run failed in round 2. The evaluator is gone.")
        shutil.rmtree(store.folder)
        create(store.folder, jump_config("clients=2"))
        expect(panel(page, "Clients").locator("tbody tr")).to_have_count(2)
        served.kill()
        expect(page.get_by_role("alert")).to_contain_text("The dashboard is out of reach")


@pytest.mark.long
def test_over_redis_and_s3_it_shows_the_same_and_sits_out_their_outages(browser, dashboard, runs, tmp_path):
    run_id = runs["twin"].header.run_id
    with StoreServers(tmp_path) as servers, Dashboard(tmp_path / "log", env=servers.environment()) as remote:
        copy_run(runs["twin"], None, open_catalog(store_settings(servers.environment()), tmp_path).create)
        for table in ("rounds", "clients", "series/weight", "rounds/1/fit", "rounds/1/clients"):
            assert remote.rows(f"/runs/{run_id}/{table}") == dashboard.rows(f"/runs/twin/{table}")
        with visiting(browser, remote, f"/runs/{run_id}") as page:
            alert = page.get_by_role("alert")
            servers.redis.kill()
            expect(alert).to_contain_text(f"The store is down. Redis at 127.0.0.1:{servers.redis.port}")
            expect(panel(page, "Decisions").get_by_role("link")).to_have_count(3)
            assert remote.get("/runs").status_code == 503
            servers.minio.kill()
            servers.redis.start()
            page.goto(f"/runs/{run_id}/rounds/1")
            expect(alert).to_contain_text("The store is down. S3 at")
            servers.minio.start()
            expect(page.locator("h1")).to_contain_text("Round 1")
            expect(page.locator("#outage")).to_be_empty()
    assert servers.password not in remote.log.read_text()
