"""The steps for k3s and RKE2 on a real machine. The programs themselves are stand-ins."""

import asyncio
import io
import tarfile
from hashlib import sha256

import pytest
import yaml

from offramp.distributions.rancher.distribution import K3s, Rke2
from offramp.distributions.rancher.host_steps import RancherSteps
from offramp.hosts.steps import Invitation
from offramp.model.host_provider import HostProviderConfig
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from tests.real.bed.bed import Bed
from tests.real.bed.network import MIRROR
from tests.real.bed.processes import run, write
from tests.real.logins import ask, bed_without_a_cluster, job

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

STAND_IN = """#!/bin/sh
case $1 in
--version) echo "{name} version {version} (0123abcd)" ;;
token) echo K10abc::abcdef.0123456789abcdef ;;
*) echo "{version} $*" >>/var/{name}-starts; systemd-notify --ready; exec sleep infinity ;;
esac
"""
UNIT = """[Service]
Type=notify
NotifyAccess=all
ExecStart=/usr/local/bin/{} server --cluster-init --disable traefik --node-ip=10.77.0.11
"""


@pytest.fixture(scope="module")
def bed():
    with bed_without_a_cluster(Bed) as bed:
        for name in ("cp-1", "cp-2"):
            bed.machine(name).power_on()
        yield bed


def publish(bed, name, version):
    """Returns the file that holds the program."""
    architecture = run("dpkg", "--print-architecture").strip()
    (folder := bed.mirror / name / version).mkdir(parents=True)
    text = STAND_IN.format(name=name, version=version).encode()
    if name == "k3s":
        (file := folder / f"k3s-{architecture}".removesuffix("-amd64")).write_bytes(text)
    else:
        with tarfile.open(file := folder / f"rke2.linux-{architecture}.tar.gz", "w:gz") as tar:
            (entry := tarfile.TarInfo("bin/rke2")).size = len(text)
            tar.addfile(entry, io.BytesIO(text))
    sums = f"{'0' * 64}  {file.name}-images\n{sha256(file.read_bytes()).hexdigest()}  {file.name}\n"
    write(folder / f"sha256sum-{architecture}.txt", sums)
    return file


@pytest.mark.parametrize("facts", [K3s.facts, Rke2.facts], ids=str)
def test_a_server_is_upgraded_another_joins_like_it_and_is_reset(bed, facts):
    name, unit, first, spare = (
        facts.name,
        facts.api_server_unit,
        *map(bed.machine, ("cp-1", "cp-2")),
    )
    steps = RancherSteps(facts, HostProviderConfig(mirror=f"{MIRROR}/{name}"))
    old, new = (f"{number}+{facts.first_build}" for number in ("v1.33.4", "v1.34.3"))
    program = first.root / "usr/local/bin" / name
    write(program, STAND_IN.format(name=name, version=old), 0o750)
    write(first.root / f"etc/systemd/system/{unit}.service", UNIT.format(name))
    write(first.root / f"etc/rancher/{name}/config.yaml", "tls-san: [a]\nnode-name: cp-1")
    write(first.root / f"etc/rancher/{name}/config.yaml.d/more.yaml", "tls-san+: b\n")
    write(first.root / f"var/lib/rancher/{name}/server/token", "K10abc::server:secret\n")
    first.run("systemctl", "start", unit)

    def check():
        return ask(first, steps.program("check-upgrade", version=new)).reason

    assert "404" in check()
    whole = (file := publish(bed, name, new)).read_bytes()
    file.write_bytes(whole + b"tampered")
    assert check() == ""
    reply = job(first, f"{name}-fetch-1", steps.upgrade("fetch", "v1.34.3", True))
    assert "does not have its published checksum" in reply.message and old in program.read_text()
    file.write_bytes(whole)
    assert job(first, f"{name}-fetch-2", steps.upgrade("fetch", "v1.34.3", True)).done
    file.unlink()  # After the drain, nothing is downloaded.
    assert job(first, f"{name}-upgrade", steps.upgrade("upgrade", "v1.34.3", True)).done
    starts = (first.root / f"var/{name}-starts").read_text().splitlines()
    assert starts == [starts[0], starts[0].replace(old, new)]
    assert program.stat().st_mode & 0o777 == 0o750

    file.write_bytes(whole)
    # A shell script is not the process that tells systemd that it is ready.
    drop_in = spare.root / f"etc/systemd/system/{unit}.service.d/bed.conf"
    write(drop_in, "[Service]\nNotifyAccess=all\n")
    answer = ask(first, asyncio.run(steps.invite(Role.CONTROL_PLANE)))
    invitation = Invitation(answer, Machine(node="cp-1", addresses=[first.address]))
    joining = Machine(node="cp-new", role=Role.CONTROL_PLANE)
    assert job(spare, f"{name}-join", steps.join(joining, invitation)).done
    config = spare.root / f"etc/rancher/{name}/config.yaml.d/zz-offramp.yaml"
    assert config.stat().st_mode & 0o777 == 0o600
    assert yaml.safe_load(config.read_text()) == {
        "server": f"https://{first.address}:{6443 if name == 'k3s' else 9345}",
        "token": "K10abc::server:secret",
        "node-name": "cp-new",
        "tls-san": ["a", "b"],
        "disable": "traefik",
    }
    assert (spare.root / f"var/{name}-starts").read_text() == f"{new} server\n"

    write(member := spare.root / f"var/lib/rancher/{name}/server/db/etcd/name", "cp-new")
    write(volume := spare.root / f"var/lib/rancher/{name}/storage/pvc/data", "mine")
    assert job(spare, f"{name}-reset", steps.reset()).done
    assert volume.exists() and not member.exists() and not config.exists()
    assert spare.run("systemctl", "show", "--value", "-pUnitFileState,SubState", unit).split() == [
        "dead",
        "disabled",
    ]
