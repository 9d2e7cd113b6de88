"""Every way to etcd, and every flavour of distribution, removes a leader."""

import base64
import json
import signal

import pytest

from offramp.client import Refused
from offramp.etcd.direct import Direct
from offramp.kube import resources as r
from offramp.lab import manifests
from offramp.lab.flavour import Flavour
from offramp.lab.infrastructure import until
from offramp.local.processes import ChildProcess, free_port
from tests.harness.cluster_api import ClusterApi
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually

pytestmark = pytest.mark.faults


def by_command(world):
    """Stands in for `ssh {host} etcdctl ...`, which reaches the member on that host's loopback."""
    return {"command": [str(world.lab.programs["etcdctl"]), *world.etcdctl_flags("{host}")]}


async def by_secret(world):
    keys = world.lab.infra.etcd_credentials
    data = {"ca.crt": keys.ca, "tls.crt": keys.cert, "tls.key": keys.key}
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "etcd", "namespace": r.SYSTEM},
    }
    await world.kube.apply(
        r.SECRETS, secret | {"data": {k: base64.b64encode(v).decode() for k, v in data.items()}}
    )
    return {"secret": {"name": "etcd"}}


async def remove_leader(world, victim, access, distribution):
    await world.make_leader(victim)
    plan = await world.offramp.plan_removal([victim.name])
    assert (plan.etcd.access, plan.distribution, plan.etcd.leader) == (
        access,
        distribution,
        victim.member_name,
    )
    await ended((await world.offramp.remove(plan))[0])
    await world.assert_gone(victim)
    assert world.referee.timed_out_elections() == 0


async def test_port_forward_with_a_certificate_from_a_secret(world):
    leader, *_ = await world.control_plane()
    await world.configure(etcd=await by_secret(world))
    await remove_leader(world, leader, "port-forward", "kubeadm")


async def test_exec_reaches_a_leader_whose_kubelet_is_down(world):
    leader, *_ = await world.control_plane()
    await world.configure(etcd=None)
    await world.fleet.stop_kubelet(leader, noticed=True)
    await remove_leader(world, leader, "exec", "kubeadm")


async def test_a_pod_that_cannot_run_etcdctl_does_not_make_its_member_look_dead(world):
    await world.control_plane()
    broken, _, victim = sorted(world.fleet.control_plane, key=lambda machine: machine.name)
    await world.configure(etcd=None)
    broken.programs_in_etcd_pod.clear()
    world.stack.callback(broken.programs_in_etcd_pod.add, "etcdctl")
    plan = await world.offramp.plan_removal([victim.name])
    assert (plan.etcd.before.healthy, plan.refusals) == (3, [])


async def test_exec_reaches_etcd_whichever_machine_is_dead(world):
    await world.control_plane()
    dead = max(world.fleet.control_plane, key=lambda machine: machine.name)
    await world.configure(etcd=None)
    world.referee.unreachable.add(dead.name)
    await world.fleet.power_off(dead)
    await ended(await eventually(lambda: replan(world, dead)))
    await world.assert_control_plane_agrees(2)


async def replan(world, machine):
    """Refused only for as long as the others are electing a leader."""
    plan = await world.offramp.plan_removal([machine.name])
    assert plan.refusals == []
    return (await world.offramp.remove(plan))[0]


async def test_a_leader_that_cannot_be_reached_is_named_and_costs_an_election(world):
    leader, *_ = await world.control_plane()
    await world.configure(etcd=await by_secret(world))
    await world.fleet.stop_kubelet(leader, noticed=True)  # A port-forward needs it.
    world.referee.unreachable.add(leader.name)
    plan = await world.offramp.plan_removal([leader.name])
    (warning,) = plan.removals[0].warnings
    assert (
        warning.message
        == f"{leader.name} leads etcd and cannot be reached, so removing it will cost an election"
    )
    await ended((await world.offramp.remove(plan))[0])
    await world.assert_control_plane_agrees(2)


async def test_external_is_never_inferred_and_leaves_etcd_alone(world):
    leader, *_ = await world.control_plane()
    await world.configure(etcd={"command": ["false"]})
    with pytest.raises(Refused, match=r"cannot reach etcd with etcd\.command"):
        await world.remove(leader)
    await world.configure(etcd={"access": "external"}, defaultProvider=None)
    members = await world.members()
    await ended(await world.remove(leader))
    assert await world.node(leader) is None
    assert (await world.members(), await world.fleet.leader()) == (members, leader)
    await world.fleet.stop_kubelet(leader)
    await world.fleet.start_kubelet(leader)


@pytest.mark.lab(flavour=Flavour.KUBESPRAY)
async def test_kubespray_matches_members_by_address_and_removes_an_etcd_host_with_no_node(world):
    node, _, host = world.fleet.control_plane
    await remove_leader(world, node, "direct", "kubespray")
    await ended(await world.remove(f"member/{host.member_id}", provider=""))
    assert host.member_name not in await world.members()
    world.spoiled = True


async def k0s_objects(world):
    return [
        [o["metadata"]["name"] for o in await world.kube.items(kind)]
        for kind in (r.ETCD_MEMBERS, r.CONTROL_NODES)
    ]


@pytest.mark.lab(flavour=Flavour.K3S)
async def test_k3s_removes_by_annotation_and_its_node_is_deleted_only_afterwards(world):
    leader, second, _ = world.fleet.control_plane
    await world.group("cp", "ControlPlane", replicas=3, deletion={"onNodeDelete": True})
    await world.group_says("cp", "InvalidDeletion")
    await world.kube.delete(r.GROUPS, "cp")
    await remove_leader(world, leader, "direct", "k3s")
    assert world.referee.story[-1] == f"Node {leader.name} still there"
    assert "etcd.k3s.cattle.io/remove" in json.dumps(world.referee.requests())

    await world.configure(etcd=None)
    world.referee.unreachable.add(second.name)
    await world.edit_node(second, annotations={"pre-terminate.hook.offramp.dev/wait": ""})
    removal = await world.remove(second)
    await blocked(removal, "hook")
    (survivor,) = [m for m in world.fleet.control_plane if m is not second]
    await world.fleet.stop_kubelet(survivor)  # Its lease is recent, but no longer renewed.
    await removal.release("wait")
    await eventually(lambda: withdrawn(removal), 60)
    assert second.member_name in await world.members()

    async def checks_again():
        pending = (await world.handle(removal).describe()).raw_description.pending_activities
        return [each.activity_type.name for each in pending] == ["check-etcd-member"]

    await eventually(checks_again, 10)  # It keeps saying why, while the Lease is still recent.
    assert await withdrawn(removal)
    await world.fleet.start_kubelet(survivor)
    await ended(removal)
    await world.assert_control_plane_agrees(1)
    world.spoiled = True


async def withdrawn(removal):
    return any(
        "has no heartbeat" in blocker.message for blocker in (await removal.status()).blockers
    )


@pytest.mark.lab(flavour=Flavour.RKE2)
async def test_rke2_is_reached_by_exec_with_only_a_kubeconfig(world):
    await world.configure(etcd=None)
    await remove_leader(world, world.fleet.control_plane[0], "exec", "rke2")


async def test_auto_takes_another_way_if_the_first_does_not_answer(world):
    leader, *_ = await world.control_plane()
    infra, keys = world.lab.infra, world.lab.config()["etcd"]
    wrong = {"certFile": str(infra.operator.cert), "keyFile": str(infra.operator.key)}
    await world.configure(etcd={"caFile": keys["caFile"], **wrong})
    assert (await world.offramp.plan_removal([leader.name])).etcd.access == "exec"


@pytest.mark.lab(flavour=Flavour.K0S)
async def test_cluster_apis_secret_is_not_trusted_to_lead_to_an_etcd_that_does_not_answer(world):
    async with ClusterApi(world, "v1beta2").running() as cluster_api:
        await cluster_api.configure()
        other = world.lab.infra.kube_ca.cert  # As good as no route: no member accepts its client.
        files = {"tls.crt": other, "tls.key": other.with_suffix(".key")}
        await cluster_api.secret("etcd", {key: file.read_bytes() for key, file in files.items()})
        assert (await world.cli("doctor", "-o", "json")).json["etcdAccess"] == "k0s"


async def start_events_etcd(world):
    """A second cluster on the same addresses, which the API servers' pods name."""
    machines, infra = world.fleet.control_plane, world.lab.infra
    client, peer = free_port(infra.address), free_port(infra.address)
    urls = [f"https://{m.address}:{client}" for m in machines]
    peers = {f"{m.member_name}-events": f"http://{m.address}:{peer}" for m in machines}
    processes = []
    for machine, url, name in zip(machines, urls, peers, strict=True):
        flags = {
            "name": name,
            "data-dir": world.folder / name,
            "initial-cluster": ",".join(map("=".join, peers.items())),
            "cert-file": machine.etcd_pair.cert,
            "key-file": machine.etcd_pair.key,
            "trusted-ca-file": infra.etcd_ca.cert,
            **dict.fromkeys(("listen-client-urls", "advertise-client-urls"), url),
            **dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), peers[name]),
        }
        command = [world.lab.programs["etcd"], *(f"--{k}={v}" for k, v in flags.items())]
        processes.append(
            ChildProcess(
                [*command, "--strict-reconfig-check=false"], world.folder / f"{name}.log", {}
            )
        )
        world.stack.callback(processes[-1].kill)
    servers = ",".join(m.client_url for m in machines)
    pod, *_ = manifests.mirror_pods(machines[1], (await world.node(machines[1])).uid, servers)
    pod["spec"]["containers"][0]["command"] += [
        f"--etcd-servers-overrides=/events#{';'.join(urls)}"
    ]
    await world.purge(r.PODS, r.SYSTEM, fieldSelector=f"metadata.name={pod['metadata']['name']}")
    await world.kube.create(r.PODS, pod)
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    await world.kube.patch(r.PODS, pod["metadata"]["name"], ready, r.SYSTEM, "status")

    async def members():
        async with Direct(urls[1], infra.etcd_credentials).open() as etcd:
            await etcd.read("/")
            return sorted(member.name for member in await etcd.members())

    await until("the events etcd", members)
    return processes, members


@pytest.mark.lab(flavour=Flavour.KUBESPRAY)
async def test_kubesprays_events_etcd_loses_the_member_too_and_never_its_quorum(world):
    world.spoiled, (victim, *_) = True, world.fleet.control_plane
    processes, members = await start_events_etcd(world)
    processes[2].signal(signal.SIGSTOP)
    status = await blocked(removal := await world.remove(victim), "quorum")
    assert "in the separate cluster for events" in status.blockers[0].message
    processes[2].signal(signal.SIGCONT)
    assert (await ended(removal)).warnings == []
    assert await eventually(members) == sorted(
        f"{m.member_name}-events" for m in world.fleet.control_plane
    )
