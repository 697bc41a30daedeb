"""The pages of runs with every label, absent clients, a collapse, a user's rule, an old format or a failed audit."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from audit_support import drawn_run, tamper
from dashboard_support import Dashboard, panel, settled, visiting
from process_support import fleetgate
from server_support import ROOT

SHARP = ("sgda.beta_min=6", "sgda.beta_max=90", "sgda.entropy_floor=0.7", "curves.c_hard=0.3", "acceptance.eps_c=1")
OWN_RULE = ("arm=mine", "arms.mine.rule=inverse_risk:inverse_risk")
SHORT = ("rounds=2", "participation.full_rounds=1", "health.from_round=0")
# What the pages of the run, of round 1 and of its client 0 say.
ARM_WORDS = {
    "E11": ("tests decide nothing", "whatever its tests showed", "no test decides"),
    "E12": ("distilled", "were distilled into the weighted aggregate", "distilled average"),
    "E13": ("does not call on every client", "Not on this round's schedule", "Client 0 in round 1"),
    "R1": ("Nothing is averaged", "each client keeps a model of its own", "never averages"),
    "R2": ("pooled", "one learner, at client 0", "one learner"),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    shutil.copytree(ROOT / "tests/store/format_1", folder / "old")
    return {
        "patchy": drawn_run(folder / "patchy", "rounds=14", absent={(2, 1), (13, 1)}, own={(3, 4)}),
        "sharp": drawn_run(folder / "sharp", *SHARP, diverging=True),
        "own": drawn_run(folder / "own", *OWN_RULE, rule_folders=[ROOT / "examples"]),
    } | {arm: drawn_run(folder / arm, f"arm={arm}", *SHORT) for arm in ARM_WORDS}


@pytest.fixture(scope="module")
def page(runs, browser, tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "log"
    with Dashboard(log, runs["own"].folder.parent) as dashboard, visiting(browser, dashboard) as tab:
        yield tab


def read(page, path):
    page.goto(path)
    text = settled(page).inner_text("main")
    assert not re.search(r"NaN|undefined|null|Loading|could not be", text)
    return text


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("ACCEPT", "The weighted aggregate met all three conditions. So the round took the weighted aggregate."),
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


def test_absences_own_scenarios_and_poor_health_are_shown(page):
    text = read(page, "/runs/patchy")
    assert "Absent from the last round: client 1." in text
    assert "a result may not be credited to the weighting rule" in text
    expect(panel(page, "Decisions").get_by_role("link", name="PARTIAL")).to_have_count(2)
    assert "The round went without some clients: client 1." in read(page, "/runs/patchy/rounds/2")
    assert "From counts to weight" not in read(page, "/runs/patchy/rounds/2/clients/1")
    assert "client 4 drove its site's own scenario" in read(page, "/runs/patchy/rounds/3/clients/0")


def test_a_collapse_is_given_as_the_reason(page, runs):
    row = next(row for row in runs["sharp"].summaries() if row["agg_passed"] and "WEIGHT_COLLAPSE" in row["flags"])
    text = read(page, f"/runs/sharp/rounds/{row['round']}")
    assert "barred in any case, because the weights collapsed" in text
    assert "Fine-tuning gave no finite model" in text


def test_a_users_rule_gets_no_split_and_an_old_run_opens(page):
    assert "This arm's rule has no beta" in read(page, "/runs/own")
    assert "A rule of your own has no such split" in read(page, "/runs/own/rounds/1/clients/0")
    for path in ("", "/rounds/0", "/rounds/0/clients/0"):
        assert "Weight" in read(page, f"/runs/old{path}")


@pytest.mark.parametrize("arm", ARM_WORDS)
def test_an_arm_that_departs_from_the_usual_round_says_how(page, arm):
    for path, words in zip(("", "/rounds/1", "/rounds/1/clients/0"), ARM_WORDS[arm], strict=True):
        assert words in read(page, f"/runs/{arm}{path}")


def test_the_audits_verdict_is_shown_and_a_finding_leads_to_its_client(page, runs):
    assert fleetgate("audit", runs["sharp"].folder).returncode == 0
    assert "✓ passed" in read(page, "/runs/sharp")
    tamper(runs["sharp"], 4, lambda record: record["clients"][2].update(weight=0.5))
    assert fleetgate("audit", runs["sharp"].folder).returncode == 1
    page.locator(".callout.bad").get_by_role("link").first.click()
    expect(page).to_have_url("/runs/sharp/rounds/4/clients/2")
