"""No kubelet runs here, so the pods' own commands, environment and probes run as processes."""

import re

import pytest

from fleetgate.core import cache
from fleetgate.deploy.kubernetes import write_secrets
from support.deploy import check_dashboard, check_reader
from support.federation import JUMP
from support.kubernetes import PodProcesses, built, pods_of, secrets_in
from support.processes import eventually, fleetgate, fleetgate_json
from support.servers import ROOT

MASKED = "privacy.secure_aggregation=true"


@pytest.mark.long
def test_the_pods_train_under_masking_and_pass_their_probes_and_are_scraped(tmp_path):
    write_secrets(out := tmp_path / "secrets", {})
    # To be quick: a tiny run, of an arm that loads no PyTorch, on the suite's own cache.
    changes = {
        "aggregator": {"FLEETGATE_PRESET": "smoke", "FLEETGATE_SET": " ".join([*JUMP, "rounds=1", "arm=E2", MASKED])},
        **{app: {cache.VARIABLE: str(cache.folder())} for app in ("evaluator", "client")},
    }
    with PodProcesses(pods_of(built("cpu"), secrets_in(out)), tmp_path, changes) as cluster:
        cluster.start()
        cluster.wait_for(lambda: cluster.query('fleetgate_run_state{state="completed"} == 1'), 180)
        cluster.wait_for(lambda: cluster.query("sum(up) == 4 and count(fleetgate_site_uploads_total > 0) == 2"))
        assert eventually(lambda: not cluster.failing_probes(), pause=0.5), cluster.failing_probes()
        assert cluster.query('ALERTS{alertstate="firing",severity="page"}') == []
        exported = {series["metric"]["__name__"] for series in cluster.query('{__name__=~"fleetgate_.+"}')}
        assert exported <= set(re.findall(r"`(fleetgate_\w+)`", (ROOT / "docs/monitoring.md").read_text()))

        # The operator of docs/kubernetes.md, who reaches these ports by forwarding.
        operator = {
            "FLEETGATE_TLS": out / "operator",
            "FLEETGATE_AGGREGATOR": f"localhost:{cluster.ports['aggregator-0', 7000]}",
            "FLEETGATE_REDIS_URL": f"rediss://localhost:{cluster.ports['redis-0', 6379]}",
            "FLEETGATE_S3_URL": f"https://localhost:{cluster.ports['minio-0', 9000]}/fleetgate",
            "FLEETGATE_STORE_CA": out / "operator/ca.crt",
            "FLEETGATE_REDIS_PASSWORD_FILE": out / "operator/redis-password",
            "FLEETGATE_S3_ACCESS_KEY_FILE": out / "operator/s3-access-key",
            "FLEETGATE_S3_SECRET_KEY_FILE": out / "operator/s3-secret-key",
        }
        run_id = fleetgate_json("status", env=operator)["run_id"]
        copied = fleetgate("copy", run_id, "--to", tmp_path / "backup", env=operator)
        assert copied.returncode == 0, copied.stderr
        backup = fleetgate_json("show", tmp_path / "backup")
        assert (backup["rounds_done"], backup["secure_aggregation"]) == (1, True)

        token = (out / "dashboard/dashboard-token").read_text()
        check_dashboard(cluster.ports["dashboard-0", 8000], token, run_id, backup["model_sha256"])
        check_reader(cluster.ports["redis-0", 6379], cluster.ports["minio-0", 9000], out / "dashboard")
