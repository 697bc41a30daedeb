"""The pages of runs with every label, absent clients, suspects, privacy, a user's rule, an old format or many seeds."""

import math
import re
import shutil

import pytest
from playwright.sync_api import expect

from fleetgate.store.barring import bar
from fleetgate.store.embedded import EmbeddedStore
from support.audit import drawn_run, said, tamper
from support.dashboard import LAPTOP, PHONE, Dashboard, bare_ids, cut_off, panel, settled, visiting
from support.federation import broken_off, jump_config
from support.servers import ROOT

SHARP = ("sgda.beta_min=6", "sgda.beta_max=90", "sgda.entropy_floor=0.7", "curves.c_hard=0.3", "acceptance.eps_c=1")
OWN_RULE = ("arm=mine", "arms.mine.rule=inverse_risk:inverse_risk")
# Drawn uploads change every tensor, for which the defences would suspect every client and level the weights.
TRUSTING = "defence.enabled=false"
SHORT = ("rounds=2", "participation.full_rounds=1", "health.from_round=0", TRUSTING)
FAULTS = ("clients=6", 'faults=[{clients=[0], kind="scale"}, {clients=[2], kind="nan"}]', "defence.weight_cap=1.05")
TYPED = "<img src=x onerror=alert(1)>"
# What the pages of the run, of round 1 and of its client 0 say.
ARM_WORDS = {
    "E11": ("tests decide nothing", "whatever its tests showed", "no test decides"),
    "E12": ("distilled", "were distilled into the weighted average", "distilled average"),
    "E13": ("does not call on every client", "Not on this round's schedule", "Client 0 in round 1"),
    "R1": ("Nothing is averaged", "each client keeps a model of its own", "never averages"),
    "R2": ("pooled", "one learner, at client 0", "one learner"),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, pool, finished_run):
    folder = tmp_path_factory.mktemp("runs")
    shutil.copytree(ROOT / "tests/store/format_1", folder / "old")
    return {
        "patchy": drawn_run(folder / "patchy", "rounds=14", TRUSTING, absent={(2, 1), (13, 1)}, own={(3, 4)}),
        "sharp": drawn_run(folder / "sharp", *SHARP, TRUSTING, diverging=True),
        "own": drawn_run(folder / "own", *OWN_RULE, rule_folders=[ROOT / "examples"]),
        "faulty": broken_off(folder / "faulty", pool, jump_config(*FAULTS)),
        "noisy": drawn_run(folder / "noisy", "arm=E2", "rounds=2", "privacy.epsilon=8", own={(1, 4)}),
        "masked": finished_run(jump_config("rounds=1", "privacy.secure_aggregation=true"), folder / "masked"),
        **{arm: drawn_run(folder / arm, f"arm={arm}", *SHORT) for arm in ("E8", "E9p-N", "E9p-P", "E10")},
    } | {arm: drawn_run(folder / arm.lower(), f"arm={arm}", *SHORT) for arm in ARM_WORDS}


@pytest.fixture(scope="module")
def page(runs, browser, tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "log"
    with Dashboard(log, runs["own"].folder.parent) as dashboard, visiting(browser, dashboard) as tab:
        yield tab


def read(page, path):
    page.goto(path)
    text = settled(page).inner_text("main")
    assert not re.search(r"NaN(?! or infinity)|undefined|null|Loading|could not be", text)
    assert bare_ids(page) == [], path
    return text


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("ACCEPT", "The weighted average met all three conditions. So the round took the weighted average."),
        ("FALLBACK", "The plain average met all three conditions. So the round took the plain average."),
        ("REVERT", "So the round kept the previous model."),
    ],
)
def test_each_label_is_given_its_reason(page, runs, label, words):
    run, row = next((name, row) for name, store in runs.items() for row in store.summaries() if row["label"] == label)
    text = read(page, f"/runs/{run}/rounds/{row['round']}")
    assert words in text
    for test in row["agg_failed"]:
        assert f"(bound {row[f'agg_{test}_bound']:+.{3 if test == 'reward' else 4}f}".replace("-", "\u2212") in text
    failures = sum(len(row.get(f"{name}_failed", ())) for name in ("agg", "avg", "ft"))
    expect(page.locator(".chart text", has_text="✗")).to_have_count(failures)


def test_a_narrow_miss_is_given_with_its_shortfall(page, runs):
    store = EmbeddedStore(shutil.copytree(runs["patchy"].folder, runs["patchy"].folder.with_name("narrow")))
    round_ = next(row["round"] for row in store.summaries() if "reward" in row["agg_failed"])
    tamper(store, round_, lambda record: record["summary"].update(agg_reward_bound=-1.60434, reward_margin=-1.60412))
    text = read(page, f"/runs/narrow/rounds/{round_}").replace("\N{MINUS SIGN}", "-")
    assert "failed on reward by 0.0002 (bound -1.6043, margin -1.6041)" in text
    assert "margin -1.6041" in page.get_by_role("img", name="intervals for reward").text_content().replace(
        "\N{MINUS SIGN}", "-"
    )


@pytest.mark.parametrize(
    ("arm", "credited", "curves"),
    [
        ("E8", ["Difficulty"], True),
        ("E9p-N", ["Gate"], False),
        ("E9p-P", ["Gate", "Difficulty"], False),
        ("E10", [], False),
    ],
)
def test_a_weight_is_credited_only_to_what_its_arm_uses(page, arm, credited, curves):
    text = read(page, f"/runs/{arm}/rounds/1/clients/2")
    bars = panel(page, "Counterfactuals").locator(".chart text").all_text_contents()
    assert [name for name in ("Gate", "Difficulty") if name in bars] == credited
    assert ("Curve at difficulty" in text, "does not use difficulty" not in text) == (curves, "Difficulty" in credited)
    rows = page.request.get(f"/api/v1/runs/{arm}/rounds/1/clients").json()["items"]
    assert any(row["dw_difficulty"] for row in rows) == ("Difficulty" in credited)


def test_absences_own_scenarios_and_poor_health_are_shown(page):
    text = read(page, "/runs/patchy")
    assert "Absent from the last round: client 1." in text
    assert "a result may not be credited to the weighting rule" in text
    expect(panel(page, "Decisions").get_by_role("link", name="PARTIAL")).to_have_count(2)
    assert "The round went without some clients: client 1." in read(page, "/runs/patchy/rounds/2")
    assert "From counts to weight" not in read(page, "/runs/patchy/rounds/2/clients/1")
    assert "client 4 drove its site's own scenario" in read(page, "/runs/patchy/rounds/3/clients/0")


def test_suspects_absences_and_faults_are_named_on_each_page(page, runs):
    faults, evidence = page.locator("#faults"), "Client 0 is a suspect: in round 0 it changed a tensor"
    read(page, "/?q=faulty")
    expect(page.get_by_role("row", name="faulty")).to_contain_text("has faults ! 2 suspects")
    bar(runs["faulty"], [2], f"{TYPED}\N{RIGHT-TO-LEFT OVERRIDE}")
    assert "Left out of 1 round, since its uploads were refused: client 2." in read(page, "/runs/faulty")
    expect(page.locator(".callout").first).to_contain_text(evidence)
    expect(panel(page, "Clients").locator("td:has(.badge)")).to_have_text(
        ["Client 0! suspect", "Client 2! suspectbarred"]
    )
    expect(panel(page, "Clients")).to_contain_text(f"{TYPED}\\u202e")
    text = read(page, "/runs/faulty/rounds/0")
    assert all(words in text for words in (evidence, "Client 2 was left out, since its uploads", "Trimmed mean (avg)"))
    text = read(page, "/runs/faulty/rounds/0/clients/0")
    assert all(words in text for words in ("! suspect", "Size of its update", "Drift from", "log cap factor"))
    expect(faults).to_contain_text("scale at strength 1000 on client 0; nan on client 2")
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(faults).to_be_empty()


def test_the_split_of_a_capped_weight_adds_up(page, runs):
    row = max(runs["faulty"].rounds()[0].clients, key=lambda row: row["uncapped_weight"])
    terms = page.request.get(f"/api/v1/runs/faulty/rounds/0/clients/{row['client_id']}/split").json()["items"]
    assert row["weight"] < row["uncapped_weight"]
    assert sum(term["value"] for term in terms) == pytest.approx(math.log(row["weight"]), abs=1e-14)


def test_a_private_run_shows_its_budget_or_its_masking_and_no_scores(page, runs):
    text = read(page, "/runs/noisy")
    assert ("8.00 of 8" in text, "no client sends its scores" in text, "suspect" in text) == (True, True, False)
    assert "the noisy average became the working model" in read(page, "/runs/noisy/rounds/1")
    assert "every client has the same weight" in read(page, "/runs/noisy/rounds/1/clients/4")
    for table in ("steps", "split"):
        assert page.request.get(f"/api/v1/runs/noisy/rounds/1/clients/4/{table}").json()["items"] == []
    tamper(runs["masked"], 0, lambda record: record["summary"].update(dropped_out=[3], flags=["DROPOUT"]))
    text = read(page, "/runs/masked")
    assert all(words in text for words in ("the server opened only the sum", "no masked update came: client 3."))
    text = read(page, "/runs/masked/rounds/0")
    assert all(words in text for words in ("Half step (avg)", "whose updates never came: client 3."))


def test_a_collapse_is_given_as_the_reason(page, runs):
    row = next(row for row in runs["sharp"].summaries() if row["agg_passed"] and "WEIGHT_COLLAPSE" in row["flags"])
    text = read(page, f"/runs/sharp/rounds/{row['round']}")
    assert "barred in any case, because the weights collapsed" in text
    assert "Fine-tuning gave no finite model" in text


def test_a_users_rule_gets_no_split_and_an_old_run_opens(page):
    assert "This arm's rule has no sharpness" in read(page, "/runs/own")
    assert "A rule of your own has no such split" in read(page, "/runs/own/rounds/1/clients/0")
    for path in ("", "/rounds/0", "/rounds/0/clients/0"):
        assert "Weight" in read(page, f"/runs/old{path}")


@pytest.mark.parametrize("arm", ARM_WORDS)
def test_an_arm_that_departs_from_the_usual_round_says_how(page, arm):
    for path, words in zip(("", "/rounds/1", "/rounds/1/clients/0"), ARM_WORDS[arm], strict=True):
        assert words in read(page, f"/runs/{arm.lower()}{path}")


def test_the_audits_verdict_is_that_of_show_and_a_finding_leads_to_its_client(page, runs):
    store, tile = runs["sharp"], page.locator(".tile", has_text="Audit")
    said("audit", store.folder)
    page.goto("/runs/sharp")
    expect(tile).to_contain_text("✓ passed")
    tamper(store, 4, lambda record: record["clients"][2].update(weight=0.5))
    assert "out of date (round 4 has changed since)" in said("show", store.folder)
    expect(tile).to_contain_text("out of dateRound 4 has changed since")
    assert page.request.get("/api/v1/runs/sharp").json()["audit"]["verdict"] == "outdated"
    page.goto("/?q=sharp")
    expect(page.get_by_role("row", name="sharp")).to_contain_text("out of date")
    said("audit", store.folder, code=1)
    expect(page.get_by_role("row", name="sharp")).to_contain_text("✗ failedround 4, client 2")
    page.get_by_role("link", name="sharp").click()
    page.locator(".callout.bad").get_by_role("link", name="Round 4, client 2").first.click()
    expect(page).to_have_url("/runs/sharp/rounds/4/clients/2")


def test_an_arms_line_keeps_its_seeds_and_names_those_that_it_lacks(page, runs):
    def seeded(seed, *more):
        return drawn_run(
            runs["own"].folder.with_name(f"seeded-{seed}"), "arm=E1p", "clients=2", f"seed={seed}", "rounds=2", *more
        )

    stores, compare = [seeded(seed) for seed in range(7)], panel(page, "Compare")
    page.goto("/?q=seeded&by=arm")
    expect(compare.locator(".legend")).to_have_text("fedavg-ppo-ops (E1p), 7 seeds")
    assert page.url.count("run=seeded") == 7
    seeded(7)
    with stores[0].lease() as lease:
        lease.keep_rounds(1)
    page.reload()
    expect(compare.locator(".legend")).to_have_text("fedavg-ppo-ops (E1p), 6 to 7 seeds")
    expect(compare).to_contain_text("fedavg-ppo-ops (E1p) lacks seeds that are not ticked: seeded-7.")
    expect(compare).to_contain_text("Missing from later rounds: seeded-0 (1 round).")
    compare.get_by_role("button", name="Add to fedavg-ppo-ops (E1p)").click()
    expect(compare.locator(".legend")).to_have_text("fedavg-ppo-ops (E1p), 7 to 8 seeds")


def test_a_replaced_folder_gets_its_new_line(page, runs):
    folder = shutil.copytree(runs["E10"].folder, runs["E10"].folder.with_name("replaced"))
    page.goto("/?run=replaced&by=arm")
    expect(panel(page, "Compare").locator(".legend")).to_contain_text("E10")
    # Between two of the page's requests, so that it never sees the folder gone.
    (shutil.copyfile(runs["E8"].folder / "run.sqlite", folder / "new")).replace(folder / "run.sqlite")
    expect(panel(page, "Compare").locator(".legend")).to_contain_text("E8")


@pytest.mark.parametrize("size", [PHONE, LAPTOP], ids=["phone", "laptop"])
def test_no_column_is_cut_off(page, size):
    page.set_viewport_size(size)
    for path in (
        "/",
        *(f"/runs/patchy{more}" for more in ("", "/rounds/2", "/rounds/2/clients/0", "/rounds/2/episodes")),
    ):
        read(page, path)
        assert cut_off(page) == [], path
