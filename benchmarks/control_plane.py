"""The etcd leader's machine leaves: how long that takes, and what it costs etcd's other clients."""

import asyncio
import time
from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.stage import Stage
from offramp.lab.machine import Machine
from offramp.lab.writer import Writer
from offramp.model.kubernetes import Role

_SCRIPT = Path(__file__).with_name("by_hand.sh")
# etcd refuses to remove a live member for 5 s after another has started.
_SETTLE_SECONDS = 6
_ELECTION_SECONDS = 3


async def leader_and_survivor(stage: Stage) -> tuple[Machine, Machine]:
    """Of a control plane that has three machines again."""
    fleet = stage.lab.fleet
    while len(fleet.control_plane) < 3:
        await fleet.boot(fleet.make(stage.name("cp"), Role.CONTROL_PLANE))
    await asyncio.sleep(_SETTLE_SECONDS)
    leader = await fleet.leader()
    return leader, next(machine for machine in fleet.control_plane if machine is not leader)


async def through_the_service(stage: Stage, victim: Machine) -> float:
    """From the request for a plan to the end of the workflow."""
    began = time.monotonic()
    await stage.finished(*await stage.remove(victim))
    return time.monotonic() - began


async def leader_leaves(stage: Stage, figures: Figures, runs: int) -> None:
    infra = stage.lab.infra
    ca, cert, key = infra.etcd_ca.cert, infra.etcd_client.cert, infra.etcd_client.key

    async def service(victim: Machine, survivor: Machine) -> float:
        return await through_the_service(stage, victim)

    async def command(victim: Machine, survivor: Machine) -> float:
        return await stage.cli("remove", victim.name, "--yes")

    async def script(victim: Machine, survivor: Machine) -> float:
        python, _, provider, cloud = stage.lab.cloud.provider()["destroy"]
        given = {"CA": ca, "CERT": cert, "KEY": key, "NODE": victim.name}
        given |= {"PYTHON": python, "PROVIDER": provider, "CLOUD": cloud}
        given |= {"VICTIM": victim.client_url, "VICTIM_ID": victim.member_id}
        given |= {"SURVIVOR": survivor.client_url, "SURVIVOR_ID": survivor.member_id}
        env = {name: str(value) for name, value in given.items()}
        return await stage.run("sh", _SCRIPT, **env)

    async def no_transfer(victim: Machine, survivor: Machine) -> None:
        access = [f"--cacert={ca}", f"--cert={cert}", f"--key={key}"]
        endpoint = f"--endpoints={victim.client_url}"
        await stage.run("etcdctl", *access, endpoint, "member", "remove", victim.member_id)
        await asyncio.sleep(_ELECTION_SECONDS)
        await stage.lab.fleet.destroy(victim)

    await through_the_service(stage, (await leader_and_survivor(stage))[0])  # To warm it up.
    # Apart, because the writer's own CPU would be charged to whoever was being timed.
    for peer, timed in [("Python API", service), ("command", command), ("script", script)] * runs:
        victim, survivor = await leader_and_survivor(stage)
        figures.add(f"Removal: {peer}", await timed(victim, survivor))
    for peer, remove in [("Offramp", service), ("no transfer", no_transfer)] * runs:
        victim, survivor = await leader_and_survivor(stage)
        async with Writer().through(survivor) as writer:
            await remove(victim, survivor)
        figures.add(f"Gap in writes: {peer}", writer.longest_gap * 1000, "ms")
        await stage.scrap(victim)
    await leader_and_survivor(stage)

    gaps = figures["Gap in writes: Offramp"] / figures["Gap in writes: no transfer"]
    figures.at_most("Offramp's gap / no transfer's", gaps, 0.1)
    for ours in ("Python API", "command"):
        more = figures[f"Removal: {ours}"] - figures["Removal: script"]
        figures.at_most(f"The {ours} less the script", more, 1.5, "s")
