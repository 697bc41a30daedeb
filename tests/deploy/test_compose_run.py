"""One run of docker-compose.yml's own commands and environment, watched by a real Prometheus."""

import json
import re
import time
from pathlib import Path

import pytest
import yaml

from support.compose import VARIABLES, Cluster, compose_config, embedded_hash
from support.federation import JUMP
from support.processes import settings
from support.servers import ROOT

PANELS = json.loads((ROOT / "deploy/grafana/dashboards/fleetgate.json").read_text())["panels"]
ALERTS = [
    rule
    for group in yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]
RELEASE_RATES = "max by (model, rate) (fleetgate_release_rate)"


def board_queries(part):
    if isinstance(part, dict):
        return [part["expr"]] if "expr" in part else board_queries(list(part.values()))
    return [query for item in part for query in board_queries(item)] if isinstance(part, list) else []


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    config = compose_config(ROOT / "docker-compose.yml", variables=VARIABLES)
    with Cluster(tmp_path_factory.mktemp("compose"), {"machine": config}) as cluster:
        made = cluster["secrets"].run()
        assert made.returncode == 0, made.stderr
        cluster.healthy_too_soon = [each.name for each in cluster.daemons if each.healthy()]
        cluster.began = time.time()
        # Some series exist only while a run is in play, so one site is held back until they have been scraped.
        late = cluster["site-b"]
        early = [each for each in cluster.daemons if each is not late]
        for container in early:
            container.start()
        cluster.wait_until_healthy(early)
        cluster.wait_for(
            lambda: cluster.query("fleetgate_steps_per_second and on () sum(fleetgate_client_awaited) == 2")
        )
        late.start()
        cluster.wait_until_healthy([late])
        cluster.shown = cluster.finished_run()
        cluster.wait_for(lambda: cluster.query('fleetgate_run_state{state="completed"} == 1 and on () sum(up) == 4'))
        cluster.wait_for(lambda: cluster.query("rate(fleetgate_evaluator_steps_total[1m])"))  # which takes two scrapes
        cluster.ended = time.time() + 1
        time.sleep(1)
        yield cluster


def ever(cluster, expression):
    return cluster.prometheus("query_range", query=expression, start=cluster.began, end=cluster.ended, step=1)["result"]


def test_it_trains_with_no_further_step_to_the_model_of_an_embedded_run(cluster, finished_run):
    assert (cluster.shown["status"], cluster.shown["rounds_done"]) == ("completed", 3)
    assert cluster.shown["model_sha256"] == embedded_hash(finished_run)


def test_health_checks_fail_while_their_service_is_down(cluster):
    assert cluster.healthy_too_soon == []


def test_no_service_can_gain_privileges(cluster):
    for each in cluster.daemons:
        assert "NoNewPrivs:\t1" in Path(f"/proc/{each.server.process.pid}/status").read_text(), each.name


def test_certificates_name_what_is_dialled(cluster):
    assert {callee.name for _, callee, _, _ in cluster.dialled} >= {"aggregator", "evaluator", "redis", "minio"}
    cluster.check_certificates()


def test_every_query_of_the_board_returns_data(cluster):
    queries = board_queries(PANELS)
    assert len(queries) > 20
    # All but the table of firing alerts, and the rates of a release, since this run is too small to make one.
    assert {query for query in queries if not ever(cluster, query)} <= {'ALERTS{alertstate="firing"}', RELEASE_RATES}


def test_the_panels_that_show_a_name_show_the_run_and_its_phase(cluster):
    run, phase = (panel["targets"][0]["expr"] for panel in PANELS if panel["title"] in ("Run", "Phase"))
    assert [row["metric"]["text"] for row in cluster.query(run)] == [f"{cluster.shown['run_id']}: completed"]
    assert {row["metric"]["text"] for row in ever(cluster, phase)} - {"idle", "unknown"}


def test_no_bar_gauge_has_a_lone_bar_whose_name_grafana_would_hide(cluster):
    bars = [sum(len(cluster.query(query)) for query in board_queries(p)) for p in PANELS if p["type"] == "bargauge"]
    assert min(bars) > 1


def test_every_alert_is_loaded_and_reads_series_that_exist(cluster):
    loaded = [rule for group in cluster.prometheus("rules")["groups"] for rule in group["rules"]]
    assert sorted(rule["name"] for rule in loaded) == sorted(rule["alert"] for rule in ALERTS)
    assert [rule["name"] for rule in loaded if rule["health"] == "err"] == []
    pattern = r"\b(?:fleetgate_\w+|process_\w+|up)\b(?:\{[^}]*\})?"
    selectors = {selector for rule in ALERTS for selector in re.findall(pattern, rule["expr"])}
    # There is one series for each failed run, and none failed.
    assert {selector for selector in selectors if not ever(cluster, selector)} == {"fleetgate_run_failed"}
    holding = [rule for rule in ALERTS if cluster.query(rule["expr"])]
    assert [rule["alert"] for rule in holding if rule["labels"]["severity"] == "page"] == []


def test_the_operator_can_back_a_run_up(cluster):
    operator = cluster["operator"]
    copied = operator.run("fleetgate", "copy", cluster.shown["run_id"], "--to", "/data/backup")
    assert copied.returncode == 0, copied.stderr
    assert operator.json("fleetgate", "show", "/data/backup")["model_sha256"] == cluster.shown["model_sha256"]


@pytest.mark.long
def test_a_release_reaches_alertmanager_and_goes_to_the_teams_receiver(cluster):
    last = f"--promote={cluster.shown['rounds'] - 1}"
    done = cluster["operator"].run("fleetgate", "releases", cluster.shown["run_id"], last, "--reason=a test")
    assert done.returncode == 0, done.stderr

    def alerts():
        listed = cluster["alertmanager"].run("wget", "-q", "-O", "-", "http://127.0.0.1:9093/api/v2/alerts")
        return {alert["labels"]["alertname"]: alert for alert in json.loads(listed.stdout)}

    cluster.wait_for(lambda: "ModelReleased" in alerts(), pause=0.5)
    released = alerts()["ModelReleased"]
    assert (released["labels"]["run_id"], released["receivers"]) == (cluster.shown["run_id"], [{"name": "team"}])
    assert len(cluster.query(RELEASE_RATES)) == 6


def test_the_dashboard_shows_the_run_to_whoever_has_its_token_and_can_only_read(cluster):
    cluster.check_dashboard(cluster.shown)


@pytest.mark.long
def test_one_key_masks_a_run_between_its_sites(cluster):
    keys = settings(*JUMP, "rounds=1", "arm=E2", "privacy.secure_aggregation=true")
    run_id = cluster["operator"].json("fleetgate", "submit", "--preset=smoke", *keys, "--wait")["run_id"]
    shown = cluster["operator"].json("fleetgate", "show", run_id)
    assert (shown["status"], shown["secure_aggregation"], shown["history"][0]["dropped_out"]) == (
        "completed",
        True,
        None,
    )


def test_the_stores_need_their_passwords_and_no_log_shows_one(cluster):
    ping = ["redis-cli", "--tls", "--cacert", "/run/fleetgate/ca.crt", "-p", "6379", "ping"]
    assert "NOAUTH" in cluster["redis"].run("sh", "-c", " ".join(ping)).stdout
    listing = cluster["minio"].run(
        "curl", "-s", "--cacert", "/run/fleetgate/ca.crt", "https://localhost:9000/fleetgate"
    )
    assert "AccessDenied" in listing.stdout
    vault = cluster["secrets"].root / "secrets/vault"
    passwords = [path.read_text() for path in vault.iterdir() if path.is_file()]
    logs = "".join(each.server.log.read_text() for each in cluster.daemons)
    assert len(passwords) == 8
    assert not any(password in logs for password in passwords)


def test_every_service_stops_cleanly(cluster):
    """Last, since it ends the cluster."""
    assert cluster.stop() == [0] * 9
