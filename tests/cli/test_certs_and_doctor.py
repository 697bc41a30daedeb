import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from fleetgate.cli.certs import certs as app
from fleetgate.core.errors import InputError
from fleetgate.deploy import doctor
from fleetgate.rpc.identity import format_ids, parse_ids
from support.forking import popen
from support.processes import fleetgate
from support.servers import StoreServers, free_port
from support.services import Pki


@pytest.fixture
def certs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout

    call("init ca")
    call("issue site --ca ca --role client --ids 0-3,7 --days 10")
    return call


@given(st.frozensets(st.integers(0, 4095), min_size=1))
def test_client_ids_survive_their_short_form(ids):
    assert parse_ids(format_ids(ids)) == ids


def test_a_certificate_is_issued_and_renewed_with_the_same_key_and_rights(certs):
    (before,), key = json.loads(certs("show site --json")), Path("site/tls.key").read_bytes()
    assert (before["role"], before["client_ids"]) == ("client", [0, 1, 2, 3, 7])
    assert {stat.S_IMODE(Path(name).stat().st_mode) for name in ("site/tls.key", "ca/ca.key")} == {0o600}
    certs("init other")
    Path("site/ca.crt").write_text(trusted := Path("ca/ca.crt").read_text() + Path("other/ca.crt").read_text())
    certs("renew site --ca ca")
    assert Path("site/ca.crt").read_text() == trusted
    (after,) = json.loads(certs("show site --json"))
    assert after.pop("expires") > before.pop("expires")
    assert (after, Path("site/tls.key").read_bytes()) == (before, key)


@pytest.mark.parametrize("choice", ["site", "site/tls.crt", "--ids 7-9", "--serial {serial}"])
def test_a_certificate_is_revoked_with_its_renewals_and_then_gets_a_new_key(certs, choice):
    (first,) = json.loads(certs("issued --ca ca --json"))
    certs("renew site --ca ca")
    certs("issue other --ca ca --role client --ids 4")
    assert certs(f"revoke {choice.format(**first)} --ca ca").count("Revoked client 0-3,7") == 2
    record = sorted((row["for"], row["revoked"]) for row in json.loads(certs("issued --ca ca --json")))
    assert record == [("client 0-3,7", True), ("client 0-3,7", True), ("client 4", False)]
    with pytest.raises(InputError, match="is revoked"):
        certs("renew site --ca ca")
    certs("publish site other --list ca/ca.crl")
    assert [row["revoked"] for row in json.loads(certs("show site other --json"))] == [True, False]
    with pytest.raises(InputError, match="the certificate for client 0-3,7 is revoked"):
        doctor._certificate(Path("site"))
    certs("issue site --ca ca --role client --ids 0-3,7")
    assert doctor._certificate(Path("site"))[0] == "ok"


def test_a_serial_number_without_a_record_is_revoked_on_request(certs):
    (row,) = json.loads(certs("issued --ca ca --json"))
    shutil.rmtree("ca/issued")
    assert "no renewal of it" in certs(f"revoke --serial {row['serial'].lower()} --unrecorded --ca ca")
    certs("publish site --list ca/ca.crl")
    assert "revoked" in certs("show site")


def test_a_stale_list_replaces_no_newer_one_and_other_authorities_lists_stay(certs):
    certs("init other")
    certs("issue theirs --ca other --role monitor")
    certs("issue me --ca ca --role operator")
    Path("site/ca.crt").write_text(Path("ca/ca.crt").read_text() + Path("other/ca.crt").read_text())
    certs("revoke --role operator --ca ca")
    shutil.copy("ca/ca.crl", "old.crl")
    certs("revoke site --ca ca")
    certs("revoke theirs --ca other")
    with pytest.raises(InputError, match=r"me cannot take the list: .* an authority that is not in ca\.crt"):
        certs("publish site me --list other/ca.crl")
    certs("publish site --list other/ca.crl")
    with pytest.raises(InputError, match="that list is stale"):
        certs("publish site --list old.crl")
    assert Path("site/ca.crl").read_text() == Path("ca/ca.crl").read_text() + Path("other/ca.crl").read_text()


def test_limits_take_an_authority_out_of_ca_crt_and_outlast_renewal(certs):
    certs("init other")
    ours = Path("ca/ca.crt").read_text()
    for folder in ("ca", "site"):
        Path(folder, "ca.crt").write_text(ours + Path("other/ca.crt").read_text())
    certs("trust site --authority other/ca.crt --role operator")
    certs("trust site --authority other/ca.crt --role client --ids 8-15 --role monitor")
    certs("renew site --ca ca")
    (limited,) = json.loads(certs("show site --json"))[0]["limited_authorities"]
    assert limited.endswith("is trusted only for client 8-15 and monitor")
    assert Path("site/ca.crt").read_text() == ours
    certs("distrust site --authority other/ca.crt")
    assert "trusted only" not in certs("show site")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("init ca", "already holds an authority"),
        ("issue site --ca ca --role operator", "already holds a certificate"),
        ("issue new --ca ca --role client", "needs its client ids"),
        ("issue new --ca ca --role client --ids 3-1", "no list of client ids"),
        ("issue new --ca ca --role client --ids 0-999999999", "no list of client ids"),
        ("issue new --ca ca --role client --ids 1 --host aggregator", "no other role takes any"),
        ("issue new --ca ca --role aggregator", "needs its host names"),
        ("issue new --ca ca --role aggregator --host a.example:7000", "without a scheme or port"),
        ("issue new --ca site --role operator", "cannot read key site/ca.key"),
        ("renew site --ca other", "not issued by this authority"),
        ("show ca", "cannot read certificate ca/tls.crt"),
        ("revoke --ca ca", "say what to revoke"),
        ("revoke site nowhere --ca ca", "cannot read certificate nowhere"),
        ("revoke site --serial 12 --ca ca", "no record of the serial number 12"),
        ("revoke --serial 0 --unrecorded --ca ca", "no serial number"),
        ("revoke --ids 4-6 --ca ca", "no record of a certificate for client 4-6"),
        ("revoke --role client --ca ca", "need --ids"),
        ("revoke ca/ca.crt --ca ca", "cannot revoke itself"),
        ("publish site --list ca/ca.crl", "there is no list ca/ca.crl"),
        ("publish site --list ca/ca.crt", "no revocation list"),
        ("trust site --authority other/ca.crt --role aggregator", "cannot grant the role aggregator"),
        ("trust site --authority other/ca.crt --role client", "needs --ids"),
        ("trust site --authority site/tls.crt --role monitor", "is no authority"),
        ("trust site --authority ca/ca.crt --role monitor", "site needs the authority .* without limits"),
        ("trust site nowhere --authority other/ca.crt --role monitor", "cannot read certificate nowhere"),
        ("distrust site --authority other/ca.crt", "not among the limited authorities"),
    ],
)
def test_a_bad_request_is_named_and_changes_nothing(certs, line, message):
    certs("init other")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    with pytest.raises(InputError, match=message):
        certs(line)
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("client --aggregator=127.0.0.1:{port} --state=s --tls=site --ids=4", "is for client 0-3,7, not 4"),
        ("client --aggregator=example.invalid:7000 --state=s --ids=4", "plaintext works only on loopback"),
        ("aggregator --evaluator=127.0.0.1:{port} --runs=ca/ca.crt", "cannot write ca/ca.crt"),
        ("evaluator --tls=site", "is for the role client, not evaluator"),
    ],
)
def test_a_service_with_bad_settings_says_so_and_exits_2(certs, line, message):
    name, *flags = line.format(port=free_port()).split()
    with popen([Path(sys.executable).with_name(f"fleetgate-{name}"), *flags], stderr=subprocess.PIPE) as service:
        _, errors = service.communicate()
    assert service.returncode == 2
    assert message in json.loads(errors.splitlines()[-1])["message"]


def test_doctor_tries_each_thing_and_fails_on_what_is_wrong(certs, tmp_path):
    with StoreServers(tmp_path / "stores") as servers:
        variables = os.environ | servers.environment()
        done = fleetgate("doctor", "--json", "--tls=site", f"--aggregator=127.0.0.1:{free_port()}", env=variables)
    report = json.loads(done.stdout)
    verdicts = {check["check"]: check["verdict"] for check in report["checks"]}
    assert verdicts.pop("gpu") in ("ok", "skipped")
    working = dict.fromkeys(("python", "cache", "metadrive", "twin", "store"), "ok")
    assert verdicts == working | {"certificate": "warning", "aggregator": "failed"}
    assert (done.returncode, report["ok"]) == (1, False)


def test_doctor_names_both_absent_stores_and_a_foreign_authority(certs, tmp_path, monkeypatch):
    for name, value in StoreServers(tmp_path / "never started").environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(doctor, "_drive", lambda engine: ("skipped", ""))
    Path("site/ca.crt").write_bytes((Pki(tmp_path / "other").folder / "ca/ca.crt").read_bytes())
    found = {name: tuple(rest) for name, *rest in doctor.all_checks(Path("runs"), None, Path("site"), False)}
    assert found["certificate"] == ("failed", "the certificate in site was not issued by the ca.crt beside it")
    assert (found["store"][0], found["store"][1].count("cannot be reached")) == ("failed", 2)
