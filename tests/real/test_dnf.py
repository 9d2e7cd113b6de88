"""The real dnf and rpm, with packages that hold only scripts that print a version."""

import shutil

import pytest

from offramp.hosts.script import program
from tests.real.bed import debian
from tests.real.bed.bed import Bed
from tests.real.bed.network import MIRROR
from tests.real.bed.processes import write
from tests.real.logins import ask, bed_without_a_cluster, check, job
from tests.real.test_apt import NEW, OLD, STEPS

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]

NAMES = ("kubeadm", "kubelet", "kubectl")
SPEC = """Name: {name}
Version: {version}
Release: 150500.1.1
Summary: It prints its version
License: None
BuildArch: noarch
AutoReq: no
%description
%install
install -D /dev/stdin %{{buildroot}}/usr/bin/{name} <<END
#!/bin/sh
[ {name} = kubelet ] && echo Kubernetes v{version} || echo v{version}
END
%files
/usr/bin/{name}
"""
REPOSITORY = f"""[kubernetes]
name=Kubernetes
baseurl={MIRROR}/core:/stable:/v1.33/rpm/
gpgcheck=0
exclude=kubelet kubeadm kubectl
"""
BROKEN = f"""[cri-o]
name=CRI-O
baseurl={MIRROR}/cri-o:/stable:/v1.33/rpm/
gpgcheck=0
skip_if_unavailable=0
"""


@pytest.fixture(scope="module")
def machine():
    with bed_without_a_cluster(Bed) as bed:
        machine = bed.machine("w-1")
        machine.debian = debian.root_with_dnf
        machine.power_on()
        for version in (OLD, NEW):
            for name in NAMES:
                write(machine.root / "srv/spec", SPEC.format(name=name, version=version))
                machine.run("rpmbuild", "-bb", f"--define=_rpmdir /srv/{version}", "/srv/spec")
            machine.run("createrepo_c", f"/srv/{version}")
            published = bed.mirror / f"core:/stable:/v{version[:4]}/rpm"
            shutil.copytree(machine.root / "srv" / version, published)
        machine.run("rm", "/usr/bin/apt-get", "/etc/debian_version")
        write(machine.root / "etc/dnf/vars/releasever", "9\n")
        write(machine.root / "etc/dnf/plugins/local.conf", "[main]\nenabled=0\n")
        write(machine.root / "etc/dnf/plugins/versionlock.list", "")
        write(machine.root / "etc/yum.repos.d/kubernetes.repo", REPOSITORY, 0o600)
        unit = "[Service]\nExecStart=/bin/sleep infinity\n"
        write(machine.root / "etc/systemd/system/kubelet.service", unit)
        machine.run("dnf", "install", "-y", "--disableexcludes=all", *NAMES)
        machine.run("dnf", "versionlock", "add", *NAMES)
        write(machine.root / "etc/yum.repos.d/cri-o.repo", BROKEN)
        yield machine


def test_a_version_that_is_missing_has_dnfs_reason(machine):
    assert "No match for argument: kubeadm-1.34.9" in check(machine, STEPS, "v1.34.9")
    assert "Status code: 404" in check(machine, STEPS, "v1.35.0")


def test_the_upgrade_moves_the_source_and_the_version_lock(machine):
    source = machine.root / "etc/yum.repos.d/kubernetes.repo"
    assert check(machine, STEPS, f"v{NEW}") == "" and source.read_text() == REPOSITORY
    for part in ("fetch", "upgrade", "upgrade-kubelet"):
        reply = job(machine, part, STEPS.upgrade(part, f"v{NEW}", first=False))
        assert reply.done, reply
    assert source.read_text() == REPOSITORY.replace("1.33", "1.34")
    assert source.stat().st_mode & 0o777 == 0o600
    assert (machine.root / "etc/yum.repos.d/cri-o.repo").read_text() == BROKEN
    locks = (machine.root / "etc/dnf/plugins/versionlock.list").read_text()
    assert locks.count(f":{NEW}-") == 3 and OLD not in locks


def test_dnf_says_whether_a_reboot_is_needed_in_any_locale(machine):
    machine.run("localedef", "-i", "de_DE", "-f", "UTF-8", "de_DE.UTF-8")
    write(machine.root / "etc/environment", "LANG=de_DE.UTF-8\nLANGUAGE=de\n")
    in_german = "export LANG=de_DE.UTF-8 LC_ALL=de_DE.UTF-8\n" + program("needs-reboot")
    assert ask(machine, in_german)["needed"] == "false"
    write(machine.root / "srv/spec", SPEC.format(name="linux-firmware", version="2"))
    machine.run("rpmbuild", "-bb", "--define=_rpmdir /srv/firmware", "/srv/spec")
    machine.run("sh", "-c", "dnf '--disablerepo=*' install -y /srv/firmware/noarch/*.rpm")
    assert ask(machine, in_german)["needed"] == "true"
