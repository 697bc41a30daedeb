import re
import shutil
import socket
from pathlib import Path

import pytest

from fleetgate.core.errors import InputError
from fleetgate.deploy.inventory import read_inventory
from fleetgate.deploy.servers import write_servers
from fleetgate.rpc.authority import Authority
from fleetgate.rpc.identity import read_certificates
from support.compose import VARIABLES, Cluster, compose_config, embedded_hash
from support.deploy import (
    check_no_secret_that_writes,
    check_topped_up,
    contents,
    forget_the_dashboard,
    share_the_root_key,
)
from support.processes import fleetgate
from support.servers import ROOT

EXAMPLE = (ROOT / "examples/inventory.toml").read_text()
TRAIN, FLEET, STORE = (f"{name}.example.org" for name in ("train", "fleet", "store"))
WITH_EXISTING_STORES = re.sub(r"(?m)^# (?=\[|\w+ = )", "", EXAMPLE)


def write(folder, text=EXAMPLE):
    (folder / "inventory.toml").write_text(text)
    return write_servers(read_inventory(folder / "inventory.toml"), folder, ROOT, folder / "out")


def services(folder, host):
    return compose_config(folder / "out" / host / "docker-compose.yml")["services"]


def configs_in(folder, variables=VARIABLES):
    files = (folder / "out").glob("*/docker-compose.yml")
    return {file.parent.name: compose_config(file, variables=variables) for file in files}


def port_list(folder, host):
    return {tuple(line.split()) for line in (folder / "out" / host / "ports.txt").read_text().splitlines()[1:]}


def secrets_of(folder, host):
    return {path.name for path in (folder / "out" / host / "secrets").iterdir()}


@pytest.mark.long
def test_the_servers_files_train_to_the_model_of_an_embedded_run(tmp_path, finished_run):
    two_sites = EXAMPLE.replace('ids = "0-15"', 'ids = "0-2"\n[[clients]]\nhost = "192.0.2.7"\nids = "3"')
    (tmp_path / "inventory.toml").write_text(two_sites)
    done = fleetgate("deploy", "servers", tmp_path / "inventory.toml", "--out", tmp_path / "out", cwd=ROOT)
    assert done.returncode == 0, done.stderr
    configs = configs_in(tmp_path)
    assert configs.keys() == {TRAIN, FLEET, "192.0.2.7", STORE}
    with Cluster(tmp_path / "hosts", configs) as cluster:
        for container in cluster.daemons:
            container.start()
        cluster.wait_until_healthy(cluster.daemons)
        run = cluster.finished_run()
        assert run["model_sha256"] == embedded_hash(finished_run)
        cluster.check_dashboard(run)
        cluster.wait_for(lambda: cluster.query("sum(up) == 4"))
        cluster.check_certificates()
        crossing = [(caller, callee, port) for caller, callee, _, port in cluster.dialled if caller.host != callee.host]
        for host in configs:
            needed = {("in", str(port), by.host, to.name) for by, to, port in crossing if to.host == host}
            needed |= {("out", str(port), to.host, to.name) for by, to, port in crossing if by.host == host}
            assert port_list(tmp_path, host) == needed
        assert cluster.stop() == [0] * 9


def test_a_server_gets_only_its_own_secrets_and_opens_only_the_listed_ports(tmp_path):
    write(tmp_path)
    expected = {TRAIN: "aggregator evaluator operator", FLEET: "site"}
    expected[STORE] = "redis minio minio-reader dashboard prometheus grafana"
    for host, names in expected.items():
        here = services(tmp_path, host)
        assert here.keys() - {"alertmanager"} == secrets_of(tmp_path, host) == set(names.split())
        assert ("alertmanager" in here) == (host == STORE)
        assert (tmp_path / "out" / host / "secrets").stat().st_mode & 0o777 == 0o700
        assert not list((tmp_path / "out" / host).rglob("ca.key"))
        ports = [port for service in here.values() for port in service.get("ports", [])]
        listed = {port for way, port, _, _ in port_list(tmp_path, host) if way == "in"}
        assert {port["published"] for port in ports if port["host_ip"] != "127.0.0.1"} == listed
    assert port_list(tmp_path, FLEET) == {("out", "7000", TRAIN, "aggregator"), ("in", "9104", STORE, "site")}


def test_writing_again_keeps_secrets_and_renews_what_is_due(tmp_path):
    write(tmp_path)
    due = tmp_path / "out" / FLEET / "secrets/site"
    Authority(tmp_path / "out/.vault/ca").renew(due, days=5)
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    assert f"renewed {due / 'tls.crt'}" in write(tmp_path)
    assert [path for path, data in before.items() if path.read_bytes() != data] == [due / "tls.crt"]


def test_the_dashboards_missing_secrets_are_added_to_a_servers_folder(tmp_path):
    write(tmp_path)
    forget_the_dashboard(tmp_path / "out")
    (tmp_path / "out" / STORE / ".env").write_text("FLEETGATE_BIND=::")
    before = contents(tmp_path / "out")
    assert "Redis reads only when it starts" in write(tmp_path)[0]
    assert check_topped_up(before, contents(tmp_path / "out")) == {"password.conf"}


def test_copying_the_folders_overwrites_a_root_key_that_the_dashboard_had(tmp_path):
    write(tmp_path)
    share_the_root_key(tmp_path / "out")
    shutil.copytree(tmp_path / "out" / STORE, tmp_path / "server")
    write(tmp_path)
    shutil.copytree(tmp_path / "out" / STORE, tmp_path / "server", dirs_exist_ok=True)
    mounts = compose_config(tmp_path / "server/docker-compose.yml")["services"]["dashboard"]["volumes"]
    (folder,) = (Path(mount["source"]) for mount in mounts if mount["type"] == "bind")
    check_no_secret_that_writes([path.read_text() for path in folder.iterdir()], tmp_path / "out/.vault")


def test_an_authority_put_in_the_vault_first_is_used(tmp_path):
    own = Authority.create(tmp_path / "out/.vault/ca").certificate
    write(tmp_path)
    assert read_certificates(tmp_path / "out" / FLEET / "secrets/site/tls.crt")[0].issuer == own.subject


def test_roles_can_share_a_host_and_move_apart(tmp_path):
    write(tmp_path, EXAMPLE.replace(STORE, TRAIN).replace(FLEET, "old.example.org"))
    together = services(tmp_path, TRAIN)
    assert together["aggregator"]["environment"]["FLEETGATE_REDIS_URL"] == "rediss://redis:6379"
    assert "ports" not in together["minio"]
    assert "old.example.org is no longer in the inventory" in write(tmp_path)[-1]
    assert secrets_of(tmp_path, TRAIN) == {"aggregator", "evaluator", "operator"}


def test_a_gpu_and_an_ipv6_address(tmp_path):
    write(tmp_path, EXAMPLE.replace("gpu = false", "gpu = true").replace(TRAIN, "2001:DB8::1"))
    here = services(tmp_path, "2001:db8::1")
    assert here["evaluator"]["image"] == "fleetgate:local-cuda"
    assert here["aggregator"]["environment"]["FLEETGATE_SET"].split() == ["arm=E6", "device=cuda"]
    assert services(tmp_path, FLEET)["site"]["environment"]["FLEETGATE_AGGREGATOR"] == "[2001:db8::1]:7000"


@pytest.mark.parametrize(
    ("old", "new", "with_ipv6", "published_on_ipv6"),
    [
        (TRAIN, TRAIN, set(), set()),
        (STORE, "2001:db8::3", {TRAIN, "2001:db8::3"}, {"2001:db8::3"}),
        ("ipv6 = false", "ipv6 = true", {TRAIN, FLEET, STORE}, {TRAIN, FLEET, STORE}),
    ],
)
def test_both_ends_of_an_ipv6_link_get_ipv6(tmp_path, old, new, with_ipv6, published_on_ipv6):
    write(tmp_path, EXAMPLE.replace(old, new))
    for host, config in configs_in(tmp_path).items():
        assert config["networks"]["default"].get("enable_ipv6", False) == (host in with_ipv6)
        bound = {port["host_ip"] for service in config["services"].values() for port in service.get("ports", [])}
        assert bound - {"127.0.0.1"} == {"::" if host in published_on_ipv6 else "0.0.0.0"}


def listens_on_ipv6(port):
    with socket.socket(socket.AF_INET6) as probe:
        return probe.connect_ex(("::1", port)) == 0


@pytest.mark.long
def test_what_is_published_on_ipv6_listens_on_it(tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    write(tmp_path, EXAMPLE.replace(TRAIN, "2001:db8::1").replace(FLEET, "2001:db8::2").replace(STORE, "2001:db8::3"))
    with Cluster(tmp_path / "hosts", configs_in(tmp_path)) as cluster:
        called = [cluster[name] for name in ("redis", "minio", "aggregator", "evaluator", "site")]
        for container in called:
            container.start()
        for container in called:
            ports = [container.ports[port["target"]] for port in container.spec["ports"]]
            cluster.wait_for(lambda ports=ports: all(map(listens_on_ipv6, ports)))


def test_a_server_takes_images_of_its_own_platform_only(tmp_path):
    write(tmp_path)
    for variables, platform in [({}, "linux/amd64"), ({"FLEETGATE_PLATFORM": "linux/arm64"}, "linux/arm64")]:
        configs = configs_in(tmp_path, variables).values()
        assert {service.get("platform") for config in configs for service in config["services"].values()} == {platform}


@pytest.fixture
def theirs(tmp_path):
    """The files that the example names for existing stores. Returns their authority's certificate."""
    certificate = Authority.create(tmp_path / "company").certificate
    (tmp_path / "company/ca.crt").rename(tmp_path / "company-ca.crt")
    for name in ("redis-{}password", "s3-{}access-key", "s3-{}secret-key"):
        for file in (name.format(""), name.format("reader-")):
            (tmp_path / file).write_text(f"their {file}\r\n")
    return certificate


def test_existing_stores_replace_ours(tmp_path, theirs):
    write(tmp_path, WITH_EXISTING_STORES.replace('"fleetgate"', '"fleet$gate"'))
    assert (
        services(tmp_path, STORE).keys() - {"alertmanager"}
        == secrets_of(tmp_path, STORE)
        == {"dashboard", "prometheus", "grafana"}
    )
    for host, name in [(TRAIN, "aggregator"), (TRAIN, "operator"), (STORE, "dashboard")]:
        environment, folder = services(tmp_path, host)[name]["environment"], tmp_path / "out" / host / "secrets" / name
        chosen = [environment[f"FLEETGATE_{key}"] for key in ("REDIS_URL", "REDIS_USERNAME", "S3_URL", "S3_REGION")]
        user, role = ("fleetgate-reader", "reader-") if name == "dashboard" else ("fleet$gate", "")
        assert chosen == ["rediss://redis.example.org:6379", user, "https://s3.example.org/bucket", "eu-west-1"]
        file = {key: folder / value.removeprefix("/run/fleetgate/") for key, value in environment.items()}
        assert file["FLEETGATE_S3_ACCESS_KEY_FILE"].read_text() == f"their s3-{role}access-key"
        assert file["FLEETGATE_S3_SECRET_KEY_FILE"].read_text() == f"their s3-{role}secret-key"
        assert file["FLEETGATE_REDIS_PASSWORD_FILE"].read_text() == f"their redis-{role}password"
        assert theirs in read_certificates(file["FLEETGATE_STORE_CA"])
        outgoing = {row[1:] for row in port_list(tmp_path, host) if row[0] == "out" and row[2] not in (TRAIN, FLEET)}
        assert outgoing == {("6379", "redis.example.org", "redis"), ("443", "s3.example.org", "s3")}
    check_no_secret_that_writes(
        [path.read_text() for path in folder.iterdir()], tmp_path / "out" / TRAIN / "secrets/operator"
    )

    write(tmp_path, WITH_EXISTING_STORES.replace('username = "fleetgate"', ""))
    assert "FLEETGATE_REDIS_USERNAME" not in services(tmp_path, TRAIN)["aggregator"]["environment"]


@pytest.mark.parametrize("store", ["redis", "s3"])
@pytest.mark.usefixtures("theirs")
def test_an_existing_store_without_a_reader_gets_no_dashboard(tmp_path, store):
    write(tmp_path)
    table = re.search(rf"\[{store}\]\n(.+\n)+", WITH_EXISTING_STORES)[0]
    assert f"Add [{store}.reader]" in write(tmp_path, EXAMPLE + table)[-1]
    ours = "minio" if store == "redis" else "redis"
    assert (
        services(tmp_path, STORE).keys() - {"alertmanager"}
        == secrets_of(tmp_path, STORE)
        == {ours, "prometheus", "grafana"}
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gpu =", "gpus =", "did you mean 'aggregator.gpu'"),
        ("[storage]", "[storage", "not valid TOML"),
        (TRAIN, f"{TRAIN}:7000", "without a scheme or port"),
        (TRAIN, "../up", "no host name"),
        (TRAIN, "LocalHost", "by which the other servers reach it"),
        (TRAIN, "0.0.0.0", "by which the other servers reach it"),
        ('"0-15"', '"15-0"', "no list of client ids"),
        ('"0-15"', '"0-15"\n[[clients]]\nhost = "b"\nids = "14-20"', "both have the client ids 14-15"),
        ('"0-15"', f'"0-15"\n[[clients]]\nhost = "{FLEET.upper()}"\nids = "16"', "twice"),
        ("rediss://", "redis://", "redis.url should begin with rediss://"),
        ("rediss://", "rediss://me:hunter2@", "no user or password"),
        ("/bucket", "", "https://HOST:PORT/bucket"),
        ("redis-password", "absent", "cannot read password file"),
        ('"fleetgate-reader"', '"fleetgate"', "redis.reader names the user who writes"),
        ("redis-reader-password", "redis-password", "the secret of an account that writes"),
        ("s3-reader-secret-key", "s3-secret-key", "the secret of an account that writes"),
    ],
)
@pytest.mark.usefixtures("theirs")
def test_a_bad_inventory_is_explained_and_nothing_is_written(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)) as refusal:
        write(tmp_path, WITH_EXISTING_STORES.replace(old, new))
    assert "hunter2" not in str(refusal.value)
    assert not (tmp_path / "out").exists()


def test_it_needs_a_checkout_and_a_folder_of_its_own(tmp_path):
    (tmp_path / "out/notes").mkdir(parents=True)
    with pytest.raises(InputError, match="is not empty"):
        write(tmp_path)
    with pytest.raises(InputError, match="no checkout"):
        write_servers(read_inventory(tmp_path / "inventory.toml"), tmp_path, tmp_path, tmp_path / "new")

    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    for file in ROOT.glob("docker-compose*.yml"):
        (tmp_path / file.name).write_text(file.read_text().replace("\n  dashboard:\n", "\n  other:\n"))
    with pytest.raises(InputError, match="no service dashboard; use a checkout of this release"):
        write_servers(read_inventory(tmp_path / "inventory.toml"), tmp_path, tmp_path, tmp_path / "new")
