"""What must hold of the dashboard and its secrets in every kind of deployment."""

import re
import shutil

import httpx
import pytest
import redis


def check_dashboard(port, token, run_id, model_sha256):
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as browser:
        assert "<script" in browser.get("/").text
        assert browser.get("/api/v1/runs").status_code == 401
        browser.headers["Authorization"] = f"Bearer {token[::-1]}"
        assert browser.get("/api/v1/runs").status_code == 401
        browser.headers["Authorization"] = f"Bearer {token}"
        (run,) = browser.get("/api/v1/runs").raise_for_status().json()["items"]
        assert (run["run_id"], run["status"], run["model_sha256"]) == (run_id, "completed", model_sha256)
        browser.get(f"/api/v1/runs/{run['key']}").raise_for_status()
        # The clients' rows are in S3.
        assert browser.get(f"/api/v1/runs/{run['key']}/rounds/0/clients").raise_for_status().json()["items"]


def check_reader(port, secrets):
    """`secrets` is the dashboard's folder."""
    password, runs = (secrets / "redis-reader-password").read_text(), "fleetgate:fleetgate:runs"
    tls = {"ssl": True, "ssl_ca_certs": str(secrets / "ca.crt"), "protocol": 2}
    with redis.Redis("localhost", port, username="reader", password=password, **tls) as reader:
        for command in (
            ["DEL", runs],
            ["EVAL", "return redis.call('DEL', KEYS[1])", 1, runs],
            ["FLUSHALL"],
            ["CONFIG", "GET", "requirepass"],
            ["GET", "not-fleetgates"],
        ):
            with pytest.raises(redis.ResponseError, match=r"(?i)no permissions|ACL failure"):
                reader.execute_command(*command)
        assert reader.scard(runs) == 1


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def forget_the_dashboard(folder):
    """Leave the secrets as the release before the dashboard wrote them."""
    for path in [*folder.rglob("dashboard")]:
        shutil.rmtree(path)
    for path in [*folder.rglob("dashboard-token"), *folder.rglob("redis-reader-password")]:
        path.unlink()
    (config,) = folder.rglob("password.conf")
    config.write_text(re.match(r"requirepass \w+\n", config.read_text())[0])


def check_topped_up(before, after):
    """Returns the names of the files that changed."""
    added = {name.rpartition("/")[2] for name in after.keys() - before.keys() if "dashboard/" in name}
    assert added == {"dashboard-token", "redis-reader-password", "s3-access-key", "s3-secret-key", "ca.crt"}
    assert len({data for name, data in after.items() if name.endswith("/s3-secret-key")}) == 1
    (config,) = (name for name in after if name.endswith("password.conf"))
    assert after[config].startswith(before[config] + b"user reader on ")
    return {name.rpartition("/")[2] for name in before if after[name] != before[name]}
