import json
import re
import subprocess
from itertools import product

import pytest
import yaml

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
