import pytest

from fleetgate.core.errors import InputError
from fleetgate.deploy.kubernetes import SECRETS, write_secrets
from fleetgate.rpc.authority import Authority
from fleetgate.rpc.identity import Identity, hosts_of, limited_json, read_credentials
from fleetgate.rpc.trust import trusted_identity
from support.deploy import (
    check_no_secret_that_writes,
    check_topped_up,
    contents,
    forget_the_dashboard,
    share_the_root_key,
)
from support.kubernetes import built, pods_of, secrets_in
from support.processes import fleetgate


def test_a_second_run_keeps_passwords_and_options_and_renews_what_is_due(tmp_path):
    out = tmp_path / "out"
    first = fleetgate("deploy", "kubernetes", "--out", out, "--sites=3", "--namespace=lab", "--host=fl.example.org")
    assert first.returncode == 0, first.stderr
    assert "fl.example.org" in hosts_of(read_credentials(out / "aggregator").chain[0])
    assert (out.stat().st_mode & 0o777, (out / SECRETS).stat().st_mode & 0o777) == (0o700, 0o600)
    before = secrets_in(out)

    due = Authority(out / "vault/ca").renew(out / "client-2", days=10)
    second = fleetgate("deploy", "kubernetes", "--out", out)
    assert f"renewed {out / 'client-2/tls.crt'}" in second.stdout
    assert "kubectl -n lab rollout restart" in second.stdout
    assert (read_credentials(out / "client-2").chain[0].not_valid_after_utc - due.not_valid_after_utc).days > 300
    after = secrets_in(out)
    assert after["client"].pop("client-2.crt") == (out / "client-2/tls.crt").read_text()
    del before["client"]["client-2.crt"]
    assert after == before


def test_the_dashboards_missing_secrets_are_added_to_the_folder(tmp_path):
    write_secrets(tmp_path, {"sites": 3, "namespace": "lab"})
    forget_the_dashboard(tmp_path)
    before = contents(tmp_path)
    assert "kubectl -n lab rollout restart" in fleetgate("deploy", "kubernetes", "--out", tmp_path).stdout
    assert check_topped_up(before, contents(tmp_path)) == {"password.conf", SECRETS}
    assert secrets_in(tmp_path)["dashboard"]["dashboard-token"] == (tmp_path / "vault/dashboard-token").read_text()


def test_the_dashboards_container_gets_no_secret_that_writes_even_if_it_had_one(tmp_path):
    write_secrets(tmp_path, {})
    share_the_root_key(tmp_path)
    write_secrets(tmp_path, {})
    for overlay in ("cpu", "gpu"):
        dashboard = pods_of(built(overlay), secrets_in(tmp_path))["dashboard-0"]
        check_no_secret_that_writes([*dashboard.files.values(), *dashboard.env.values()], tmp_path / "vault")


def test_deployments_share_no_password_and_the_cluster_gets_neither_authority_nor_operator(tmp_path):
    values = []
    for out in (tmp_path / "a", tmp_path / "b"):
        write_secrets(out, {})
        values.append({value for secret in secrets_in(out).values() for value in secret.values()})
        assert not {(out / path).read_text() for path in ("vault/ca/ca.key", "operator/tls.key")} & values[-1]
    assert values[0] & values[1] == {"reader", limited_json([]).decode()}  # a user's name, and an empty list


def test_a_revocation_reaches_the_pods_and_a_new_key_follows_on_request(tmp_path):
    def seen_by(name, certificate):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        for path, text in pods_of(built("cpu"), secrets_in(out))[name].files.items():
            (folder / path.rpartition("/")[2]).write_text(text)
        return trusted_identity(certificate, read_credentials(folder))

    write_secrets(out := tmp_path / "out", {"clients": 2})
    old = read_credentials(out / "client-0").chain
    assert seen_by("client-1", old) == Identity("client", {0})
    Authority(out / "vault/ca").revoke(old)
    (out / "client-0/tls.crt").unlink()
    write_secrets(out, {})
    for pod in ("aggregator-0", "evaluator-0", "client-1"):
        assert seen_by(pod, read_credentials(out / "client-0").chain) == Identity("client", {0})
        with pytest.raises(InputError, match="is revoked"):
            seen_by(pod, old)


def test_more_clients_move_none_to_another_pod(tmp_path):
    for clients, ids in [(4, {1, 3}), (7, {1, 3, 5})]:
        write_secrets(tmp_path, {"clients": clients})
        assert read_credentials(tmp_path / "client-1").identity.client_ids == ids


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"sites": 0}, "sites = 0"),
        ({"sites": 17}, "at least as many clients"),
        ({"namespace": "My Lab"}, "namespace"),
        ({"hosts": ["https://example.org"]}, "no host name"),
    ],
)
def test_bad_options_write_nothing(tmp_path, options, complaint):
    with pytest.raises(InputError, match=complaint):
        write_secrets(tmp_path / "out", options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("name", "complaint"), [("notes.txt", "holds other files"), ("layout.json", "damaged")])
def test_a_folder_that_is_not_ours_is_left_alone(tmp_path, name, complaint):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=complaint):
        write_secrets(tmp_path, {})
    assert [path.name for path in tmp_path.iterdir()] == [name]
