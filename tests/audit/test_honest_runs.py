"""The audit agrees with the aggregation wherever that goes, and shares no code with it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fleetgate.audit import arms
from fleetgate.audit.auditor import audit
from fleetgate.core.errors import InputError
from fleetgate.federation.arms import ARMS
from fleetgate.store.embedded import EmbeddedStore
from support.audit import drawn_run, named, tamper


def passes(store):
    report = audit(store)
    assert (report["findings"], report["ok"], report["rounds_audited"]) == ([], True, store.rounds_done())
    assert max(report["e_inf"], report["e_1"], report["sum_error"]) < 1e-12
    return report


def marks(store):
    return {mark for row in store.summaries() for mark in (row["label"], *row["flags"])}


@pytest.mark.parametrize(
    ("arm", "task"),
    [(arm, task) for arm in ARMS for task in ("driving", "jump") if (arm, task) != ("fleet-dswpa", "jump")],
)
def test_every_arm_of_the_federation_passes(tmp_path, arm, task):
    assert passes(drawn_run(tmp_path, f"arm={arm}", f"task={task}", "rounds=2", absent={(0, 3)}))["independent"]


def test_absences_and_every_label_pass(patchy):
    passes(patchy)
    assert marks(patchy) >= {"ACCEPT", "FALLBACK", "REVERT", "FT_APPLIED", "FT_ROLLBACK", "PARTIAL", "EMA_STALE_RESET"}


def test_halving_and_collapse_pass(tmp_path):
    sharp = ("sgda.beta_min=6", "sgda.beta_max=90", "sgda.entropy_floor=0.7", "curves.c_hard=0.3", "acceptance.eps_c=1")
    passes(store := drawn_run(tmp_path, *sharp))
    assert any(6 < row["beta_work"] < row["beta_sched"] for row in store.summaries())
    assert any(row["agg_passed"] and "WEIGHT_COLLAPSE" in row["flags"] for row in store.summaries())


@pytest.mark.parametrize(
    ("overrides", "script", "mark"),
    [
        (["scoring.episodes=1", "curves.refit_every=1", "sgda.alpha=1"], {}, "FIT_FALLBACK_V"),
        (["clients=1", "curves.refit_every=never", "acceptance.r_scale=2.0"], {}, "FIT_WEAK_V"),
        (["sgda.beta_min=0", "sgda.k_cap=1e6", "scoring.confidence=0.5"], {"diverging": True}, "FT_ROLLBACK"),
        (["curves.cap_quantile=0.5", "sgda.mu=2.0"], {"own": {(1, 2)}}, "OWN_SCENARIO"),
    ],
)
def test_far_settings_pass(tmp_path, overrides, script, mark):
    passes(store := drawn_run(tmp_path, *overrides, **script))
    assert mark in marks(store)


def test_a_format_1_run_passes(tmp_path):
    passes(EmbeddedStore(shutil.copytree(Path(__file__).parents[1] / "store/format_1", tmp_path / "old")))


def test_an_arm_that_the_audit_does_not_know_is_an_error_and_another_arms_rule_a_failure(patchy, monkeypatch):
    monkeypatch.setitem(arms.ARMS, "E6", arms.ARMS["E8"])
    assert named(audit(patchy))[0][2] == "gate"
    monkeypatch.delitem(arms.ARMS, "E6")
    with pytest.raises(InputError, match="does not know the arm 'E6'"):
        audit(patchy)


def test_the_audit_loads_none_of_what_it_checks(patchy):
    script = f"""
import importlib, pathlib, pkgutil, sys, fleetgate.audit
for module in pkgutil.iter_modules(fleetgate.audit.__path__):
    importlib.import_module("fleetgate.audit." + module.name)
store = fleetgate.store.embedded.EmbeddedStore(pathlib.Path({str(patchy.folder)!r}))
assert fleetgate.audit.auditor.audit(store)["ok"] and fleetgate.audit.explain.explain(store, 1, 0)
print(*(name.removeprefix("fleetgate.") for name in sys.modules if name.startswith("fleetgate.")))
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert {name.partition(".")[0] for name in loaded.split()} == {"audit", "store", "report", "core"}
    of_core = {name.removeprefix("core.") for name in loaded.split() if name.startswith("core.")}
    assert of_core <= {"arrays", "errors", "files", "network", "user_code", "approval", "tensors"}


RULE = """
def rule(clients, state):
    state["calls"] = state.get("calls", 0) + 1
    best = max(client["score"] for client in clients)
    return [client["gate"] + state["calls"] * (client["score"] == best) + client["v"] for client in clients]
"""


def test_an_own_rule_is_replayed_from_its_module_and_never_from_the_runs_copy(tmp_path):
    (source := tmp_path / "audited_rule.py").write_text(RULE)
    own = ("arm=mine", "arms.mine.rule=audited_rule:rule", "rounds=3")
    store = drawn_run(tmp_path / "run", *own, rule_folders=[tmp_path], absent={(1, 0)})
    store.put_document("rule_source.txt", b"raise SystemExit")
    assert not passes(store)["independent"]

    tamper(store, 1, lambda record: record["clients"][2].update(weight=0.5))
    assert named(audit(store)) == [(1, 3, "weight")]

    for change, words in ((lambda: source.write_text(RULE + "#"), "has changed"), (source.unlink, "No such file")):
        change()
        report = audit(store)
        assert (report["e_inf"], named(report)) == (None, [(None, None, "rule"), (1, None, "sum")])
        assert words in report["findings"][0]["message"]
    with store.lease() as lease:
        lease.keep_rounds(1)
        lease.set_status(("interrupted", None))
    assert [audit(store)[name] for name in ("ok", "verdict")] == [False, "incomplete"]
