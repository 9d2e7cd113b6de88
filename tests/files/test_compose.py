import re
import tomllib

import yaml

from tests.files.calling import ROOT

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
SERVICES = COMPOSE["services"]
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def test_images_are_pinned_and_maintained():
    images = [service["image"] for name, service in SERVICES.items() if name != "worker"]
    for image in images + re.findall(r"(?m)^(?:FROM |ARG BASE=)(\w\S+)", DOCKERFILE):
        assert re.fullmatch(r"postgres:\d+\.\d+-\w+|[\w/-]+:\d+\.\d+\.\d+[\w-]*", image)
        assert "auto-setup" not in image
    tags = {SERVICES[name]["image"].partition(":")[2] for name in ("schema", "temporal")}
    assert len(tags) == 1, "the schema must be the server's own"


def test_ports_are_published_on_loopback_only():
    ports = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert sorted(ports) == ["temporal", "ui", "worker"]
    assert all(port.startswith("127.0.0.1:") for each in ports.values() for port in each)
    assert not any("network_mode" in service for service in SERVICES.values())


def test_servers_have_health_checks_and_are_waited_for():
    servers = {name for name, service in SERVICES.items() if "restart" in service}
    assert servers == {"postgres", "temporal", "ui", "worker"}
    assert all(SERVICES[name]["healthcheck"]["test"] for name in servers)
    for service in SERVICES.values():
        for name, wait in service.get("depends_on", {}).items():
            wanted = "service_healthy" if name in servers else "service_completed_successfully"
            assert wait["condition"] == wanted


def test_the_database_is_on_a_named_volume():
    (mount,) = SERVICES["postgres"]["volumes"]
    volume, path = mount.split(":")
    assert volume in COMPOSE["volumes"]
    assert path == "/var/lib/postgresql/data"


def test_the_workers_health_check_asks_where_it_listens():
    worker = SERVICES["worker"]
    flags = dict(word.split("=") for word in worker["command"][2:])
    assert f"http://{flags['--health-address']}/readyz" in worker["healthcheck"]["test"][-1]
    assert worker["environment"]["TEMPORAL_ADDRESS"] == "temporal:7233"


def test_the_image_is_not_root_and_its_context_has_all_that_the_wheel_needs():
    assert re.findall(r"^USER (\d+)", DOCKERFILE, re.MULTILINE) == ["65532"]
    assert "--constraint requirements.lock" in DOCKERFILE
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed += [project["project"]["readme"], "pyproject.toml", "requirements.lock"]
    assert {"*", *(f"!{name}" for name in needed)} <= {
        *(ROOT / ".dockerignore").read_text().splitlines()
    }
