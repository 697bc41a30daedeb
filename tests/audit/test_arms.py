"""The audit holds each arm to its own weights, schedule and server steps."""

import pytest

from fleetgate.audit import arms
from fleetgate.audit.auditor import audit
from fleetgate.audit.explain import explain
from support.audit import drawn_run, named, tamper

SMALL = ("rounds=3", "participation.full_rounds=1")
UNEVEN = "clients=[{}]".format(
    ", ".join(f"{{bias={i / 7}, ou=0.1, shock=0, traffic={i * i / 40}, geometry=1, vru={i % 2}}}" for i in range(7))
)


@pytest.mark.parametrize(
    ("played", "taken_for", "check"),
    [
        ("E1", "E4", "record"),
        ("E6", "E7", "episodes"),
        ("E7", "E6", "episodes"),
        ("E9p-P", "E9p-I", "score"),
        ("E9p-N", "E9p-P", "score"),
        ("E10", "E8", "score"),
        ("E6", "E11", "pass"),
        ("E11", "E6", "pass"),
        ("E6", "E12", "episodes"),
        ("E12", "E6", "episodes"),
        ("E6", "E13", "attendance"),
        ("E13", "E6", "flag"),
        ("E1", "R1", "model"),
        ("E1", "R2", "attendance"),
        ("R4", "R4-random", "attendance"),
        ("R4-random", "R4", "attendance"),
    ],
)
def test_a_run_passes_as_its_own_arm_and_not_as_its_neighbour(tmp_path, monkeypatch, played, taken_for, check):
    store = drawn_run(tmp_path, f"arm={played}", *SMALL, UNEVEN, "distill.episodes=1", "acceptance.eps_c=0.01")
    assert named(audit(store)) == []
    monkeypatch.setitem(arms.ARMS, played, arms.ARMS[taken_for])
    assert named(audit(store))[0][2] == check


def of(purpose, record):
    return next(episode for episode in record["episodes"] if episode["purpose"] == purpose)


def publish(name):
    def change(record):
        record["models"]["published"] = record["summary"]["model_sha256"] = record["models"][name]

    return change


def stand_in(record):
    """The last client that was left out takes the place of the last that was called."""
    summary, row = record["summary"], record["clients"][-1]
    row["client_id"], summary["absent"][-1] = summary["absent"][-1], row["client_id"]


@pytest.mark.parametrize(
    ("arm", "change", "check"),
    [
        ("E3", publish("prev"), "model"),
        ("E4", lambda r: r["clients"][0].update(tau=1), "record"),
        ("E7", lambda r: r["summary"]["flags"].append("FT_APPLIED"), "flag"),
        ("E7", lambda r: r["episodes"].remove(of("sham_ft_sample", r)), "episodes"),
        ("E9p-I", lambda r: r["clients"][0].update(score=r["clients"][0]["score"] - r["clients"][0]["d"]), "score"),
        ("E10", lambda r: r["clients"][0].update(gate=0.5), "gate"),
        ("E11", publish("agg"), "model"),
        ("E12", lambda r: of("distill", r).update(seed=of("prev", r)["seed"]), "episodes"),
        ("E12", lambda r: of("distill", r).update(scenario="accept/00"), "episodes"),
        ("E12", lambda r: r["summary"].update(distill_kl_after=9.0), "model"),
        ("E12", lambda r: r["summary"].update(distill_steps=1), "summary"),
        ("E13", stand_in, "attendance"),
        ("E13", lambda r: r["summary"]["flags"].append("PARTIAL"), "flag"),
        ("E13", lambda r: r["summary"]["unscheduled"].pop(), "summary"),
        ("R1", publish("learner_0"), "model"),
        ("R1", lambda r: r["models"].update(learner_0=r["models"]["learner_1"]), "model"),
        ("R1", lambda r: r["models"].update(avg=r["models"]["learner_1"]), "model"),
        ("R2", lambda r: r["clients"][0].update(d=0.125), "scenario"),
        ("R4", stand_in, "attendance"),
        ("R4", lambda r: r["summary"]["flags"].remove("SELECTION_TIED"), "flag"),
    ],
)
def test_a_tampered_record_is_caught_in_its_round(tmp_path, arm, change, check):
    tamper(store := drawn_run(tmp_path, f"arm={arm}", *SMALL), 2, change)
    round_, _, found = named(audit(store))[0]
    assert (round_, found) == (2, check)


def test_an_absent_learner_keeps_its_model(tmp_path):
    store = drawn_run(tmp_path, "arm=R1", *SMALL, absent={(1, 4)})
    kept = [record.models["learner_4"] for record in store.rounds()]
    assert (kept[0] == kept[1] != kept[2], audit(store)["ok"]) == (True, True)
    tamper(store, 1, lambda record: record["models"].update(learner_4=kept[2]))
    assert named(audit(store)) == [(1, 4, "model")]


def test_e11_is_not_barred_by_a_collapse_and_publishes_no_diverged_tuning(tmp_path):
    sharp = ("sgda.beta_min=90", "sgda.beta_max=90", "sgda.entropy_floor=0.99")
    store = drawn_run(tmp_path, "arm=E11", "rounds=1", *sharp, diverging=True)
    (row,) = store.summaries()
    assert row["flags"][-3:] == ["WEIGHT_COLLAPSE", "UNCONDITIONAL", "FT_ROLLBACK"]
    assert (row["model_sha256"], audit(store)["ok"]) == (row["agg_sha256"], True)


@pytest.mark.parametrize(
    ("arm", "client", "words", "used"),
    [
        ("E9p-P", 0, "takes D off", None),
        ("E10", 0, "success bound alone", None),
        ("E11", 0, "no test decides", True),
        ("R1", 0, "never averages", False),
        ("R2", 1, "go to client 0", True),
    ],
)
def test_explain_tells_of_the_arms_own_rule(tmp_path, arm, client, words, used):
    explanation = explain(drawn_run(tmp_path, f"arm={arm}", "rounds=1"), 0, client)
    assert words in " ".join(explanation.sentences)
    assert used in (None, explanation.weights_used)
