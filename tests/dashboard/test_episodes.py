"""Listing and replaying the episodes of a real twin run, through the API and in Chromium."""

import csv
import io
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect

from fleetgate.federation.config_file import load_config
from fleetgate.replay.stored import Comparison, pair_row
from fleetgate.store.contents import server_episodes
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.records import encode
from support.dashboard import PHONE, Dashboard, visiting
from support.federation import create, play
from support.processes import eventually

ROUND = "/runs/twin/rounds/0"
AGG = {"candidate": "agg"}
TYPED = "<img src=x onerror=alert(1)>"
SMALL = ["clients=2", "rounds=1", "iterations=1", "scoring.episodes=2", "driving.maps_per_stratum=1"]
# The car's blue, in the middle of a canvas.
BLUE_AT_CENTRE = """canvas => canvas.getContext("2d")
    .getImageData(canvas.width / 2 - 9, canvas.height / 2 - 9, 18, 18).data.join().split("0,114,178,255").length"""


@pytest.fixture(scope="module")
def store(tmp_path_factory, pool):
    """Beside it are a copy that has lost agg and prev, and one whose record of two episodes is wrong."""
    config, runs = (
        load_config(None, "quick", ["arm=E6", *SMALL, "acceptance.n_eval=54", "release.max_episodes=6"]),
        tmp_path_factory.mktemp("runs"),
    )
    store = play(create(runs / "twin", config), config, pool)
    (record,) = store.rounds()
    pruned, altered = (EmbeddedStore(shutil.copytree(store.folder, runs / name)) for name in ("pruned", "altered"))
    for name in ("agg", "prev"):
        pruned.delete_blob(record.models[name])
    rows = server_episodes(store, record)
    new, old = ([row for row in rows if row["purpose"] == name] for name in ("agg", "prev"))
    old[0]["steps"] += 1
    new[1]["scenario"] = old[1]["scenario"] = TYPED
    with altered.lease() as lease:
        lease.keep_rounds(0)
        lease.commit_round(replace(record, episodes_sha256=altered.put_blob(encode({"episodes": rows}))))
    return store


@pytest.fixture(scope="module")
def dashboard(store, tmp_path_factory):
    """In a new interpreter, since a test looks at its children and at what it has loaded."""
    with Dashboard(tmp_path_factory.mktemp("log") / "log", store.folder.parent, new_interpreter=True) as served:
        yield served


@pytest.fixture(scope="module")
def pairs(store):
    return Comparison(store, 0, "agg").pairs()


def replayed(dashboard, episode):
    def ask():
        response = dashboard.get(f"{ROUND}/episodes/{episode}/replay", params=AGG)
        assert response.status_code in (200, 202, 429), response.text
        return response.status_code == 200 and response.json()

    return eventually(ask)


def test_the_list_is_paged_and_downloads_whole(dashboard, pairs):
    page = dashboard.json(f"{ROUND}/episodes", offset=2, limit=3, **AGG)
    assert (page["total"], page["items"]) == (54, [pair_row(pair) for pair in pairs[2:5]])
    rows = csv.DictReader(io.StringIO(dashboard.get(f"{ROUND}/episodes.csv", params=AGG).text))
    assert [(int(row["seed"]), float(row["prev_reward"])) for row in rows] == [(p.seed, p.prev.reward) for p in pairs]
    last = dashboard.json(f"{ROUND}/episodes/{pairs[-1].episode}", **AGG)
    assert (last["rank"], last["before"], last["after"]) == (53, pairs[-2].episode, None)
    test, (summary,) = dashboard.json(f"{ROUND}/acceptance", **AGG), dashboard.rows("/runs/twin/rounds")
    assert test["only_candidate_unsafe"] - test["only_prev_unsafe"] == round(54 * summary["agg_cost_mean"])
    wrong = ["episodes/54/replay", "episodes/-1/replay", "episodes/0/replay.gif?view=side", "episodes?candidate=prev"]
    assert [dashboard.get(f"{ROUND}/{path}").status_code for path in wrong] == [404, 422, 422, 422]


@pytest.mark.long
def test_the_player_works_by_keyboard_and_its_address_keeps_the_frame(browser, dashboard, pairs):
    pair = next(pair for pair in pairs if pair.prev.outcome == "collision")
    with visiting(browser, dashboard, ROUND, reduced_motion="reduce") as page:
        page.get_by_role("link", name="Replay the episodes").click()
        page.get_by_label("Candidate").select_option("agg")
        episodes = page.get_by_role("link", name=re.compile(r"^Episode \d"))
        expect(episodes).to_have_text([f"Episode {each.episode}" for each in pairs[:50]])
        page.get_by_role("button", name="Next").click()
        expect(episodes).to_have_text([f"Episode {each.episode}" for each in pairs[50:]])
        page.get_by_role("button", name="Previous").click()
        page.get_by_role("link", name=f"Episode {pair.episode}", exact=True).press("Enter")

        time, prev = page.get_by_role("slider", name="Time"), page.get_by_role("figure", name="Previous model")
        expect(time).to_have_value("0")
        expect(page.get_by_text("matches the record")).to_have_count(2)
        drives = [side["drive"] for side in replayed(dashboard, pair.episode)["sides"]]
        first = min(moment["frame"] for drive in drives for moment in drive["moments"])
        last = max(pair.candidate.steps, pair.prev.steps)
        for key, frame in [("ArrowRight", 1), ("Shift+ArrowRight", 11), ("End", last), ("Home", 0), ("u", first)]:
            page.keyboard.press(key)
            expect(time).to_have_value(str(frame))
        page.get_by_role("button", name="Previous model: Collision with").press("Enter")
        expect(page).to_have_url(f"{ROUND}/episodes/{pair.episode}?candidate=agg&frame={pair.prev.steps}")
        assert prev.locator("canvas").evaluate(BLUE_AT_CENTRE) > 20
        following = prev.locator("canvas").screenshot()
        page.keyboard.press("f")
        assert prev.locator("canvas").screenshot() != following

        page.reload()
        expect(page.get_by_label("Camera")).to_have_value("route")
        expect(prev).to_contain_text(f"{drives[1]['moments'][-1]['text']}, at {pair.prev.steps / 10:.1f} s")
        for key in ("End", "Shift+ArrowLeft", "Space"):
            page.keyboard.press(key)
        expect(time).to_have_value(str(last))
        rank = pairs.index(pair)
        page.keyboard.press("]")
        expect(page).to_have_url(f"{ROUND}/episodes/{pairs[rank + 1].episode}?candidate=agg&camera=route")


def test_the_keys_work_after_a_click_and_on_a_phone_the_player_fits_one_screen(browser, dashboard, pairs):
    path = f"{ROUND}/episodes/{pairs[0].episode}?candidate=agg"
    with visiting(browser, dashboard, path, reduced_motion="reduce", viewport=PHONE) as page:
        time = page.get_by_role("slider")
        page.get_by_label("Speed").click()
        page.keyboard.press("Escape")
        page.keyboard.press("ArrowRight")
        expect(time).to_have_value("1")
        page.get_by_role("button", name="Step forward").click()
        page.get_by_label("Speed").select_option("x0.25")
        page.keyboard.press("Space")
        expect(page.locator(".play")).to_contain_text("Pause")
        for size in (PHONE, {"width": PHONE["height"], "height": PHONE["width"]}):
            page.set_viewport_size(size)
            first, last = page.locator(".screen").first.bounding_box(), page.get_by_label("Camera").bounding_box()
            assert last["y"] + last["height"] - first["y"] <= size["height"]


def test_it_plays_by_itself_and_a_gif_comes_even_after_next(browser, dashboard, pairs):
    short = min(pairs[:-1], key=lambda pair: max(pair.candidate.steps, pair.prev.steps)).episode
    with visiting(browser, dashboard, f"{ROUND}/episodes/{short}?candidate=agg", color_scheme="dark") as page:
        expect(page.get_by_role("slider")).not_to_have_value("0")
        page.keyboard.press("Home")
        held = []
        page.route(re.compile(r"replay\.gif"), lambda route: held.append(route), times=1)
        page.get_by_role("button", name="Download GIF").click()
        page.get_by_role("link", name="Next episode").click()
        expect(page.locator("h1")).not_to_contain_text(f"Episode {short}:")
        expect(page.get_by_text(f"Drawing the GIF of episode {short}")).to_be_visible()
        with page.expect_download() as download:
            held[0].continue_()
        assert download.value.suggested_filename == f"twin-rounds-0-episodes-{short}-replay-agg.gif"
        with Image.open(download.value.path()) as gif:
            assert (gif.format, gif.is_animated) == ("GIF", True)


def test_pruned_models_a_mismatch_and_a_failure_are_explained(browser, dashboard, store):
    with visiting(
        browser, dashboard, "/runs/pruned/rounds/0/episodes/0?candidate=agg", reduced_motion="reduce"
    ) as page:
        view = page.locator("main")
        expect(view).to_contain_text("agg and prev of round 0 were both pruned")
        page.get_by_label("Candidate").select_option("avg")
        expect(page.get_by_role("figure", name="Previous model")).to_contain_text("was pruned")
        expect(page.get_by_role("figure", name="Trimmed mean")).to_contain_text("matches the record")
        pair = next(
            pair for pair in Comparison(store, 0, "avg").pairs() if pair.prev.unsafe and not pair.candidate.unsafe
        )
        page.goto(f"/runs/pruned/rounds/0/episodes/{pair.episode}?candidate=avg")
        expect(page.locator(".scrubber")).to_be_visible()
        assert "Nothing unsafe" not in view.inner_text()
        expect(view).to_contain_text(f"{pair.prev.ending()} in the run, which this replay cannot show")

        page.goto("/runs/altered/rounds/0/episodes/0?candidate=agg")
        expect(view).to_contain_text("This is not the episode that prev drove in the run: steps")
        page.goto("/runs/altered/rounds/0/episodes/1?candidate=agg")
        expect(view.get_by_role("alert")).to_contain_text(f"The replay failed: unknown scenario '{TYPED}'")
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Episode 1: {TYPED}")
        expect(page.get_by_role("button", name="Try again")).to_be_visible()


@pytest.mark.long
def test_a_busy_simulator_makes_a_queue_then_refuses_and_is_never_loaded_by_the_server(browser, dashboard):
    replayed(dashboard, 0)
    server = psutil.Process(dashboard.process.pid)
    (worker,) = server.children()

    def ask(episode):
        return dashboard.get(f"{ROUND}/episodes/{episode}/replay", params={"candidate": "ft"})

    def flood():
        with ThreadPoolExecutor(10) as threads:
            return list(threads.map(ask, range(10)))

    worker.suspend()
    try:
        answers = flood()
        assert sorted(answer.json()["ahead"] for answer in answers if answer.status_code == 202) == list(range(9))
        assert [(a.json()["kind"], a.headers["Retry-After"]) for a in answers if a.status_code == 429] == [
            ("queue-full", "1")
        ]
        with visiting(browser, dashboard, f"{ROUND}/episodes/10?candidate=ft", reduced_motion="reduce") as page:
            # On a slow machine a place may have come free.
            expect(page.locator(".stage")).to_contain_text(re.compile("queue of replays is full|Queued behind"))
            worker.kill()
            expect(page.get_by_text("matches the record")).to_have_count(2)
    finally:
        if worker.is_running():
            worker.kill()
    loaded = " ".join(region.path for region in server.memory_maps()) if psutil.LINUX else ""
    assert not re.search("llvmlite|panda3d|libtorch", loaded)
