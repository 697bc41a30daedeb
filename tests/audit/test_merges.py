"""With the uploads kept, the audit does each merge again; and it rebuilds the caps and the suspects."""

import numpy as np
import pytest

from fleetgate.aggregate.check import drift
from fleetgate.aggregate.merge import robust
from fleetgate.audit.auditor import audit
from fleetgate.audit.explain import explain
from fleetgate.store.prune import prune
from support.audit import copied, drawn_run, named, tamper

KEPT = ["task=jump", "clients=7", "operation.keep_uploads=true", "defence.enabled=true"]


@pytest.mark.parametrize("arm", ["E6", "fleet", "E4"])
@pytest.mark.parametrize("defended", ["true", "false"])
def test_each_arms_merge_is_the_stated_one(arm, defended, tmp_path):
    report = audit(drawn_run(tmp_path, *KEPT, f"arm={arm}", f"defence.enabled={defended}", absent={(2, 1)}))
    assert (named(report), report["merges_checked"]) == ([], 6)


def test_in_driving_the_merge_is_of_the_updates_that_haste_left(tmp_path):
    store = drawn_run(tmp_path, *KEPT[1:], "defence.haste=1", "rounds=6")
    hasty = min((row for record in store.rounds() for row in record.clients), key=lambda row: row["haste_factor"])
    assert hasty["haste_factor"] == pytest.approx(hasty["haste"] ** -4)
    assert (named(audit(store)), audit(store)["merges_checked"]) == ([], 6)
    assert "kept asking for more throttle" in " ".join(explain(store, hasty["round"], hasty["client_id"]).sentences)


@pytest.mark.parametrize("rule", robust.RULES)
def test_a_robust_merge_passes_and_a_server_that_used_the_mean_instead_does_not(rule, tmp_path, monkeypatch):
    keys = [*KEPT, f"defence.merge={rule}", "rounds=2"]
    assert named(audit(drawn_run(tmp_path / "honest", *keys))) == []
    monkeypatch.setitem(robust.RULES, rule, lambda updates, weights, f: weights @ updates)
    assert set(named(audit(drawn_run(tmp_path / "other", *keys)))) == {(0, None, "merge"), (1, None, "merge")}


@pytest.mark.parametrize("rule", robust.RULES)
def test_a_robust_merge_must_leave_out_the_updates_that_were_shrunk(rule, tmp_path, monkeypatch):
    keys = [*KEPT, f"defence.merge={rule}", "rounds=1"]
    monkeypatch.setattr(drift, "drifts", lambda means: np.array([1, 1, 5, 2.5, 1, 1, 1]))
    store = drawn_run(tmp_path / "honest", *keys)
    assert named(audit(store)) == []
    told = [explain(store, 0, client).sentences[-1] for client in (2, 3)]
    assert ("left its update out" in told[0], "left out 1 of the others'" in told[1]) == (True, True)
    monkeypatch.setattr(robust, "set_aside", lambda trust, f: [])
    assert set(named(audit(drawn_run(tmp_path / "other", *keys)))) == {(0, None, "merge")}


def test_the_trimmed_fallback_leaves_them_out_too_and_the_arms_own_mean_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr(drift, "drifts", lambda means: np.array([1, 1, 5, 2.5, 1, 1, 1]))
    store = drawn_run(tmp_path, *KEPT)
    assert named(audit(store)) == []
    told = {
        (r.summary["label"], "left its update out" in explain(store, r.round, 2).sentences[-1]) for r in store.rounds()
    }
    assert told - {("REVERT", False)} == {("FALLBACK", True), ("ACCEPT", False)}


@pytest.mark.parametrize("arm", ["E6", "E13", "E12"])
def test_a_defended_run_with_absences_and_own_scenarios_passes_and_is_explained(arm, tmp_path):
    keys = [f"arm={arm}", "clients=12", "participation.full_rounds=1", "defence.enabled=true", "ppo.train_sigma=true"]
    store = drawn_run(tmp_path, *keys, "sgda.beta_max=8", absent={(0, 1), (4, 2)}, own={(0, 3), (1, 3)})
    assert named(audit(store)) == []
    each = [explain(store, 0, client) for client in (0, *range(2, 12))]
    each += [found for client in range(12) if (found := explain(store, 5, client)).present]
    assert [x.share * x.gate_factor * x.score_factor * x.cap_factor for x in each] == pytest.approx(
        [x.weight for x in each]
    )
    assert min(x.cap_factor for x in each) < 1


def test_pruning_removes_the_uploads_and_the_audit_then_checks_the_rest(tmp_path):
    prune(store := drawn_run(tmp_path, *KEPT))
    assert (audit(store)["verdict"], audit(store)["merges_checked"]) == ("passed", 0)


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda record: record["summary"].update(suspects=[]), (2, None, "suspects")),
        (lambda record: record["clients"][3].update(drift_factor=0.123), (2, 3, "suspects")),
        (lambda record: record["clients"][3].update(weight_cap=0.9), (2, 3, "weight_cap")),
        (lambda record: record["clients"][3].update(update_norm=0.0), (2, 3, "merge")),
        (lambda record: record["models"].update(upload_3=record["models"]["prev"]), (2, None, "merge")),
    ],
)
def test_a_changed_measure_cap_or_upload_is_found(change, finding, tmp_path):
    tamper(store := copied(drawn_run(tmp_path / "run", *KEPT), tmp_path / "copy"), 2, change)
    assert named(audit(store))[0] == finding
