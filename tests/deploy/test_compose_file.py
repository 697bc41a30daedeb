import re

import pytest

from support.compose import compose_config
from support.servers import ROOT

MAIN, GPU = ROOT / "docker-compose.yml", ROOT / "docker-compose.gpu.yml"


@pytest.fixture(scope="module")
def services():
    return compose_config(MAIN)["services"]


def test_every_container_is_confined():
    for service in compose_config(MAIN, profile="*")["services"].values():
        assert service["user"].split(":")[0] not in ("0", "root")
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        assert service["restart"] == "no" or service["healthcheck"]["test"]
        assert "FLEETGATE_ALLOW_PLAINTEXT" not in service.get("environment", {})


def test_new_privileges_are_barred_in_a_way_that_the_docker_snap_allows():
    for service in compose_config(MAIN, profile="*")["services"].values():
        assert "security_opt" not in service
        assert service["entrypoint"][:2] == ["setpriv", "--no-new-privs"]


def test_every_service_reserves_memory_and_the_manual_gives_the_sum():
    def reserved(*files, profile="operator"):
        lasting = [
            each for each in compose_config(*files, profile=profile)["services"].values() if each["restart"] != "no"
        ]
        return sum(int(each["deploy"]["resources"]["reservations"]["memory"]) for each in lasting) / 2**30

    manual = (ROOT / "docs/compose.md").read_text()
    assert f"need {reserved(MAIN):.1f} GiB of memory" in manual
    assert f"`peer` adds {reserved(MAIN, profile='peer') - reserved(MAIN):.1f} GiB" in manual
    assert f"the GPU file {reserved(MAIN, GPU) - reserved(MAIN):.1f} GiB" in manual


def test_every_public_image_is_pinned_by_digest(services):
    images = {service["image"] for service in services.values() if not service["image"].endswith(":local")}
    for file in ROOT.glob("deploy/*Dockerfile"):
        assert re.findall(r"(?m)^FROM (?!\$)", file.read_text()) == []
        images |= set(re.findall(r"(?m)^ARG \w+_IMAGE=(.*)", file.read_text()))
    assert len(images) == 7
    assert [image for image in images if not re.fullmatch(r"[\w/]+:[\w.-]+@sha256:[0-9a-f]{64}", image)] == []


def test_every_build_in_the_manual_names_its_platform():
    lines = [line for page in ROOT.glob("docs/*.md") for line in page.read_text().splitlines()]
    builds = [line for line in lines if re.search(r"docker (compose )?build\b", line)]
    assert builds
    assert [line for line in builds if not re.search("(--platform |PLATFORM=)linux/amd64", line)] == []


def test_only_the_pages_are_published_and_only_to_this_machine(services):
    published = {(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", [])}
    assert published == {(name, "127.0.0.1") for name in ("dashboard", "prometheus", "alertmanager", "grafana")}


def test_the_dashboard_shares_no_network_with_a_site_and_has_one_to_publish_from():
    config = compose_config(MAIN)
    its = config["services"]["dashboard"]["networks"].keys()
    neighbours = {name for name, service in config["services"].items() if its & service.get("networks", {}).keys()}
    assert neighbours == {"dashboard", "aggregator", "operator", "redis", "minio", "minio-reader"}
    assert not all(config["networks"][name].get("internal") for name in its)


def test_a_service_sees_its_own_secrets_only_and_from_files(services):
    written = {mount["source"]: mount["target"] for mount in services["secrets"]["volumes"]}
    for name in services.keys() - {"secrets"}:
        mounts = [mount for mount in services[name]["volumes"] if mount["source"] in written]
        own = [] if name == "alertmanager" else [(f"/secrets/{name}", True)]
        assert [(written[mount["source"]], mount["read_only"]) for mount in mounts] == own
        secret = [key for key in services[name].get("environment", {}) if re.search("PASSWORD|KEY|TOKEN", key)]
        assert all(key.endswith("_FILE") for key in secret)


def test_the_image_makes_every_folder_that_the_first_steps_write():
    """Docker would give any other volume to root."""
    made = re.search(r"install -d .* /data (.*)", (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", ""))[1]
    services = compose_config(MAIN, profile="peer")["services"]
    written = {mount["target"] for step in ("secrets", "peer-secrets") for mount in services[step]["volumes"]}
    assert written == {f"/secrets/{name}" for name in made.split()}


def test_the_default_is_quick_on_the_cpu_with_sixteen_clients(services):
    environment = services["aggregator"]["environment"]
    assert (environment["FLEETGATE_PRESET"], environment["FLEETGATE_SET"]) == ("quick", "")
    assert services["secrets"]["command"][-2:] == ["--site=site-a=0-7", "--site=site-b=8-15"]


def test_the_gpu_override_changes_only_the_evaluator_and_the_device():
    variables = {"FLEETGATE_SET": "rounds=2"}
    plain = compose_config(MAIN, variables=variables)["services"]
    gpu = compose_config(MAIN, GPU, variables=variables)["services"]
    assert {name for name in gpu if gpu[name] != plain[name]} == {"aggregator", "evaluator"}
    assert gpu["aggregator"]["environment"]["FLEETGATE_SET"] == "arm=E6 device=cuda rounds=2"
    assert gpu["evaluator"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


@pytest.mark.parametrize(("variables", "build"), [({}, "cu130"), ({"FLEETGATE_CUDA": "cu126"}, "cu126")])
def test_the_cuda_build_can_be_chosen(variables, build):
    evaluator = compose_config(MAIN, GPU, variables=variables)["services"]["evaluator"]
    assert evaluator["build"]["args"] == {"TORCH_INDEX": f"https://download.pytorch.org/whl/{build}"}
