"""Loopback by default, and a token anywhere else."""

import os
import re
import signal
import socket
import ssl

import httpx
import psutil
import pytest

from dashboard_support import HTTP, Dashboard, settled, visiting
from fleetgate_dashboard.access import Token
from process_support import fleetgate, started
from service_support import Pki

TOKEN = "a-token-for-these-tests"
WITH_TOKEN = {"FLEETGATE_DASHBOARD_TOKEN": TOKEN}


def test_by_default_it_listens_on_loopback_answers_to_no_other_name_and_stops_cleanly(tmp_path):
    with started("dashboard", tmp_path, "--port", 0) as process:
        url = re.search(r"http://\S+", process.stdout.readline())[0]
        assert [c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
        for host, status in {"localhost:1": 200, "[::1]": 200, "example.test": 403, "127.0.0.1.test": 403}.items():
            assert HTTP.get(f"{url}api/v1/runs", headers={"Host": host}).status_code == status
        assert HTTP.post(f"{url}api/v1/runs").status_code == 405
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["--host", "0.0.0.0", "--allow-plaintext"], {}, "needs a token"),
        (["--host", "0.0.0.0"], WITH_TOKEN, "plaintext works only on loopback"),
        ([], {"FLEETGATE_DASHBOARD_TOKEN": "short"}, "must have 16 to 1024"),
        (["--tls", "."], {}, "cannot use tls.crt and tls.key"),
        ([], {}, "it is in use"),
        (["nowhere"], {}, "nowhere is no folder"),
    ],
)
def test_it_refuses_to_start(tmp_path, arguments, env, words):
    # On a port that is taken, so that a guard which failed would still open nothing.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = fleetgate("dashboard", *arguments, "--port", port, env=os.environ | env, cwd=tmp_path, timeout=120)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_with_a_token_all_data_needs_it_and_the_page_asks_for_it(tmp_path, browser):
    (file := tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    with Dashboard(tmp_path / "log", tmp_path, env={"FLEETGATE_DASHBOARD_TOKEN_FILE": str(file)}) as dashboard:
        bearer = {"Authorization": f"Bearer {TOKEN}"}
        for template in [*HTTP.get(f"{dashboard.url}/openapi.json", headers=bearer).json()["paths"], "/openapi.json"]:
            assert HTTP.get(dashboard.url + re.sub(r"{\w+}", "0", template)).status_code == 401
        for wrong in (f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer ", b"Bearer \xff"):
            assert dashboard.get("/runs", headers={"Authorization": wrong.strip()}).status_code == 401
        assert dashboard.get("/runs", headers=bearer | {"Host": "example.test"}).status_code == 200

        with visiting(browser, dashboard) as page:
            for typed in ("a wrong t\N{LATIN SMALL LETTER O WITH STROKE}ken \N{SNOWMAN}", TOKEN):
                page.get_by_label("Token").fill(typed)
                page.keyboard.press("Enter")
                page.get_by_text("no runs here yet" if typed == TOKEN else "not this dashboard's token").wait_for()
            (cookie,) = page.context.cookies()
            assert (cookie["httpOnly"], cookie["sameSite"], TOKEN in cookie["value"]) == (True, "Strict", False)
            page.reload()
            settled(page).get_by_role("button", name="Sign out").click()
            page.get_by_label("Token").wait_for()
            assert page.request.get("/api/v1/runs").status == 401
    assert TOKEN not in dashboard.log.read_text()


def test_a_session_ends_and_cannot_be_forged():
    token, week = Token(TOKEN), 7 * 24 * 3600
    session = token.session(now=0)
    assert token.is_session(session, now=week - 1)
    assert not token.is_session(session, now=week)
    assert not token.is_session(f"9{session}", now=0)
    assert not Token(f"{TOKEN}2").is_session(session, now=0)


def test_it_serves_https(tmp_path):
    folder = Pki(tmp_path).issue("store")
    with Dashboard(tmp_path / "log", tmp_path, "--tls", folder, env=WITH_TOKEN) as dashboard:
        trust = ssl.create_default_context(cafile=folder / "ca.crt")
        with httpx.Client(base_url=dashboard.url.replace("http", "https"), verify=trust, trust_env=False) as client:
            signed_in = client.post("/session", headers={"Authorization": f"Bearer {TOKEN}"})
            assert "Secure" in signed_in.headers["set-cookie"]
            assert client.get("/api/v1/runs").json()["total"] == 0
