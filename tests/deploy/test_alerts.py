import json
import re
import subprocess
from itertools import product
from types import SimpleNamespace

import pytest
import yaml

from fleetgate.federation.server.monitor import Monitor
from fleetgate.rpc.run_metrics import aggregator_metrics
from fleetgate.store.barring import bar
from fleetgate.store.catalog import FolderCatalog
from fleetgate.store.records import Order
from support.audit import drawn_run
from support.federation import broken_off, jump_config
from support.servers import ROOT, tool

RULES, GRAFANA = ROOT / "deploy/prometheus", ROOT / "deploy/grafana"
MANUAL = (ROOT / "docs/monitoring.md").read_text()
GROUPS = yaml.safe_load((RULES / "alerts.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule for group in GROUPS for rule in group["rules"]}
PANELS = json.loads((GRAFANA / "dashboards/fleetgate.json").read_text())["panels"]


def test_the_rules_pass_their_promtool_tests():
    done = subprocess.run([tool("promtool"), "test", "rules", RULES / "alerts_test.yml"], capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_each_alert_is_tested_both_firing_and_quiet():
    cases = yaml.safe_load((RULES / "alerts_test.yml").read_text())["tests"]
    tested = {(check["alertname"], bool(check["exp_alerts"])) for case in cases for check in case["alert_rule_test"]}
    assert tested == set(product(ALERTS, (True, False)))


def test_each_alert_links_to_a_runbook_entry_under_its_severity():
    sections = dict(section.split("\n", 1) for section in MANUAL.split("\n## ")[1:])
    entries = {
        name: severity
        for severity, title in [("page", "Runbook: pages"), ("warning", "Runbook: warnings"), ("info", "Runbook: news")]
        for name in re.findall(r"^### (\w+)\n\n\w", sections[title], re.MULTILINE)
    }
    assert entries == {name: rule["labels"]["severity"] for name, rule in ALERTS.items()}
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/monitoring.md#{name.lower()}"


def test_every_queried_metric_is_in_the_reference():
    queries = [query["expr"] for query in [*ALERTS.values(), *(t for p in PANELS for t in p.get("targets", []))]]
    assert set(re.findall(r"fleetgate_\w+", " ".join(queries))) <= set(re.findall(r"`(fleetgate_\w+)", MANUAL))


def scraper(store):
    """Gives a metric's values by their labels, as an idle aggregator exports them for that run."""
    catalog, run_id = FolderCatalog(store.folder.parent), store.header.run_id
    store.folder.with_name(run_id).symlink_to(store.folder)
    catalog.put_order(Order("1", run_id, run_id, [], "test", "failed"))
    monitor, idle = Monitor(catalog), SimpleNamespace(host=SimpleNamespace(inbox=None, progress=None), unrecorded=None)

    def scrape(name):
        monitor._read()
        samples = [each for family in aggregator_metrics(idle, monitor) for each in family.samples]
        return {tuple(s.labels.values())[:-1]: s.value for s in samples if s.name == f"fleetgate_{name}"}

    return scrape


def test_a_suspect_is_exported_with_its_ground_and_a_barring_without_a_new_round(tmp_path, pool):
    scrape = scraper(store := broken_off(tmp_path / "run", pool, jump_config('faults=[{clients=[2], kind="nan"}]')))
    assert [labels for labels, value in scrape("client_suspect").items() if value] == [("2", "refused")]
    assert (scrape("left_out_total")["refused",], scrape("client_barred")["2",], scrape("epsilon_spent")) == (1, 0, {})
    bar(store, [2], "it diverges")
    assert scrape("client_barred") == {("0",): 0, ("1",): 0, ("2",): 1, ("3",): 0}


def test_a_private_run_exports_its_budget_and_no_scores(tmp_path):
    scrape = scraper(drawn_run(tmp_path / "run", "rounds=2", "privacy.epsilon=8"))
    assert 7.99 < scrape("epsilon_spent")[()] < scrape("epsilon_target")[()] == 8
    assert (scrape("client_gate"), scrape("clients_rate"), scrape("client_suspect")) == ({}, {}, {})
    # increase() misses a flag whose series begins at 1.
    warned = re.search(r'flag=~"(.*?)"', ALERTS["RoundFlagged"]["expr"])[1].split("|")
    assert {(flag,) for flag in warned} <= scrape("flags_total").keys()


@pytest.mark.parametrize(
    ("series", "shown"),
    [
        ({}, {"Run": "unknown", "Phase": "unknown"}),
        ({'up{job="aggregator"}': 0, 'up{job="client"}': 1}, {"Run": "unknown", "Phase": "unknown"}),
        ({'up{job="aggregator"}': 1}, {"Run": "none yet", "Phase": "idle"}),
        (
            {
                'up{job="aggregator"}': 1,
                'fleetgate_run_state{run_id="r1",state="running"}': 1,
                'fleetgate_run_state{run_id="r1",state="failed"}': 0,
                'fleetgate_phase{run_id="r1",phase="collect"}': 1,
                'fleetgate_phase{run_id="r1",phase="refit"}': 0,
            },
            {"Run": "r1: running", "Phase": "collect"},
        ),
    ],
)
def test_a_panel_that_shows_a_name_always_has_one(tmp_path, series, shown):
    """Without a series Grafana leaves such a panel blank, whatever its noValue."""
    targets = {p["title"]: p["targets"][0] for p in PANELS if p.get("options", {}).get("textMode") == "name"}
    assert {title: target["legendFormat"] for title, target in targets.items()} == dict.fromkeys(shown, "{{text}}")
    checks = [
        {
            "expr": f"count by (text) ({targets[title]['expr']})",
            "exp_samples": [{"labels": f'{{text="{text}"}}', "value": 1}],
        }
        for title, text in shown.items()
    ]
    given = [{"series": name, "values": str(value)} for name, value in series.items()]
    case = {"interval": "1m", "input_series": given, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [case]}))
    done = subprocess.run([tool("promtool"), "test", "rules", tmp_path / "test.yml"], capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_the_panels_tile_the_board_and_use_the_provisioned_source():
    boxes = [panel["gridPos"] for panel in PANELS]
    cells = [(b["x"] + x, b["y"] + y) for b in boxes for x, y in product(range(b["w"]), range(b["h"]))]
    assert sorted(cells) == list(product(range(24), range(len(cells) // 24)))
    assert len({panel["id"] for panel in PANELS}) == len(PANELS)
    [source] = yaml.safe_load((GRAFANA / "provisioning/datasources/prometheus.yml").read_text())["datasources"]
    assert {panel["datasource"]["uid"] for panel in PANELS if panel["type"] != "row"} == {source["uid"]}
