import itertools
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from fleetgate.core.errors import InputError
from fleetgate.deploy.secrets import SERVICES, first_run_warning, provide, site
from fleetgate.rpc import limits
from fleetgate.rpc.authority import Authority
from fleetgate.rpc.identity import read_credentials
from fleetgate.rpc.trust import trusted_identity
from support.deploy import check_no_secret_that_writes, check_topped_up, contents, forget_the_dashboard
from support.processes import fleetgate

TLS = {"tls.crt", "tls.key", "ca.crt"}


def supply(folder, ids=range(4)):
    return provide(folder / "vault", {folder / name: needs for name, needs in (SERVICES | {"site": site(ids)}).items()})


def test_each_service_gets_only_what_it_needs_whatever_the_umask(tmp_path):
    umask = os.umask(0o077)
    try:
        supply(tmp_path)
    finally:
        os.umask(umask)
    for name in ("evaluator", "site", "prometheus"):
        assert contents(tmp_path / name).keys() == TLS
    assert contents(tmp_path / "redis").keys() == TLS | {"redis-password", "password.conf"}
    assert contents(tmp_path / "grafana").keys() == {"grafana-password", "grafana-secret-key"}
    held = [data.decode() for data in contents(tmp_path / "dashboard").values()]
    check_no_secret_that_writes(held, tmp_path / "vault")
    assert not any("PRIVATE KEY" in text for text in held)
    for path in tmp_path.rglob("*"):
        if "vault" not in path.relative_to(tmp_path).parts:
            assert path.stat().st_mode & 0o777 == (0o755 if path.is_dir() else 0o644)
    assert (tmp_path / "vault").stat().st_mode & 0o777 == 0o700


def test_a_second_start_changes_nothing_and_another_deployment_shares_nothing(tmp_path):
    supply(tmp_path / "one")
    supply(tmp_path / "two")
    before = contents(tmp_path / "one")
    assert supply(tmp_path / "one") == []
    assert contents(tmp_path / "one") == before
    assert set(before.values()) & set(contents(tmp_path / "two").values()) == {b"reader"}  # a user's name


def test_the_dashboards_missing_secrets_are_added_to_the_volumes(tmp_path):
    supply(tmp_path)
    forget_the_dashboard(tmp_path)
    before = contents(tmp_path)
    assert supply(tmp_path) == [f"updated {tmp_path / 'redis/password.conf'}, which Redis reads only when it starts"]
    assert check_topped_up(before, contents(tmp_path)) == {"password.conf"}


@pytest.mark.parametrize("days_left", [30, -0.01])
def test_a_certificate_that_is_due_is_renewed_and_nothing_else(tmp_path, days_left):
    supply(tmp_path)
    Authority(tmp_path / "vault/ca").renew(tmp_path / "minio", days_left)
    before = contents(tmp_path)
    assert supply(tmp_path) == [f"renewed {tmp_path / 'minio/tls.crt'}"]
    after = contents(tmp_path)
    assert {name for name in before if after[name] != before[name]} == {"minio/tls.crt", "minio/public.crt"}
    assert (read_credentials(tmp_path / "minio").chain[0].not_valid_after_utc - datetime.now(UTC)).days == 364


def test_other_ids_get_a_new_certificate(tmp_path):
    supply(tmp_path)
    assert supply(tmp_path, [7]) == [f"issued {tmp_path / 'site/tls.crt'}"]
    assert read_credentials(tmp_path / "site").identity.client_ids == {7}


def test_a_revoked_site_stays_out_until_its_certificate_is_deleted(tmp_path):
    supply(tmp_path)
    shutil.rmtree(tmp_path / "vault/ca/issued")  # as an earlier release left it
    supply(tmp_path)
    authority, old = Authority(tmp_path / "vault/ca"), read_credentials(tmp_path / "site").chain
    authority.revoke(authority.issued_to(site([0]).identity))
    assert any("site/tls.crt is revoked" in line for line in supply(tmp_path, ids=[7]))
    assert read_credentials(tmp_path / "site").chain == old
    (tmp_path / "site/tls.crt").unlink()
    assert supply(tmp_path) == [f"issued {tmp_path / 'site/tls.crt'}"]
    aggregator = read_credentials(tmp_path / "aggregator")
    assert trusted_identity(read_credentials(tmp_path / "site").chain, aggregator).role == "client"
    with pytest.raises(InputError, match="is revoked"):
        trusted_identity(old, aggregator)
    (tmp_path / "vault/ca/ca.crl").unlink()
    authority.revoke([])
    with pytest.raises(InputError, match="that list is stale"):
        supply(tmp_path)


def test_the_vaults_limits_reach_a_service_that_trusted_the_authority_without_any(tmp_path):
    supply(tmp_path)
    theirs, path = Authority.create(tmp_path / "theirs").folder / "ca.crt", tmp_path / "aggregator/ca.crt"
    path.write_text((ours := path.read_text()) + theirs.read_text())
    limited = limits.limit(theirs, ["client"], frozenset([9]))
    for file, data in limits.trusting(tmp_path / "vault/ca", limited).items():
        file.write_bytes(data)
    assert f"updated {tmp_path / 'aggregator/limited.json'}" in supply(tmp_path)
    assert (path.read_text(), [*read_credentials(path.parent).limited]) == (ours, limited)


def test_it_can_be_cut_short_at_any_write(tmp_path, monkeypatch):
    replace = Path.replace
    for writes in itertools.count():
        folder, left = tmp_path / str(writes), iter(range(writes))
        folders = {folder / name: SERVICES[name] for name in ("minio", "operator")}
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", lambda *paths, left=left: (next(left), replace(*paths)))
            try:
                provide(folder / "vault", folders)
                break
            except StopIteration:
                passwords = {path: path.read_text() for path in folder.glob("*/s3-*")}
        provide(folder / "vault", folders)
        assert passwords == {path: path.read_text() for path in passwords}
        assert len({path.read_text() for path in folder.glob("*/s3-secret-key")}) == 1
        for each in folders:
            read_credentials(each).chain[0].verify_directly_issued_by(Authority(folder / "vault/ca").certificate)
    assert writes > 15


def test_a_lost_authority_is_not_silently_replaced(tmp_path):
    supply(tmp_path)
    shutil.rmtree(tmp_path / "vault")
    with pytest.raises(InputError, match=r"its authority .* is gone"):
        supply(tmp_path)


@pytest.mark.parametrize(("second", "message"), [("site-b=3-5", "client ids 3"), ("redis=4", "a name of its own")])
def test_sites_must_differ(tmp_path, second, message):
    done = fleetgate("deploy", "secrets", tmp_path, "--site=site-a=0-3", f"--site={second}")
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in done.stderr


def test_sites_that_lack_some_of_the_first_runs_clients_get_a_warning():
    assert first_run_warning(range(20)) == []
    assert "no site has the client ids 0,8-15," in first_run_warning(range(1, 8))[0]
