"""`demo`: runs a reboot and a removal on a lab with the real commands, and checks the result."""

import asyncio
import json
import shlex
import signal
import tempfile
import time
from pathlib import Path

from rich.console import Console

from offramp.kube.nodes import ALL_NODES
from offramp.kube.pods import ALL_BUDGETS, pods_on
from offramp.kube.resources import BUDGETS, GROUPS
from offramp.lab import workloads
from offramp.lab.infrastructure import Shape, until
from offramp.lab.lab import Lab
from offramp.lab.writer import Writer
from offramp.local import programs
from offramp.local.processes import module_command
from offramp.model.base import Json
from offramp.model.errors import OfframpError, RetryableError

_OLD, _NEW = programs.KUBERNETES_VERSIONS
_ELECTION_SECONDS = 1.0


class _Demo:
    def __init__(self, lab: Lab, console: Console) -> None:
        self.lab = lab
        self.console = console
        self.worker = lab.start_worker()

    def say(self, text: str) -> None:
        self.console.print(f"\n{text}", style="bold")

    def check(self, passed: bool, what: str) -> None:
        self.console.print(f"  {'✓' if passed else '✗'} {what}", style="green" if passed else "red")
        if not passed:
            raise _demo_error(f"expected that {what}", "Run it with --keep to look.")

    async def run(self, *words: str, quiet: bool = False, stdin: Json | None = None) -> str:
        if not quiet:
            self.console.print(f"$ {shlex.join(words)}", style="cyan", soft_wrap=True)
        if words[0] == "offramp":
            command = module_command(*words)
        else:
            command = [str(self.lab.programs[words[0]]), *words[1:]]
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=pipe,
            stdout=pipe if quiet else None,
            env=self.lab.environment(),
            cwd=self.lab.folder,
        )
        try:
            async with asyncio.timeout(300):
                output, _ = await process.communicate(json.dumps(stdin).encode())
        except TimeoutError:
            raise _demo_error(f"{words[0]} {words[1]} did not finish") from None
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            raise _demo_error(f"{words[0]} {words[1]} exited {process.returncode}")
        return (output or b"").decode()

    async def reboot(self) -> None:
        fleet = self.lab.fleet
        leader, machines = await until("a leader", fleet.leader), list(fleet.machines.values())
        await self.lab.kube.apply(workloads.DEPLOYMENTS, workloads.deployment("web", 3))
        await self.lab.kube.apply(BUDGETS, workloads.budget("web", maxUnavailable=1))
        self.say("1. Every machine reboots, while a client writes to etcd.")
        async with Writer().through_any(fleet.control_plane) as writer:
            await self.run("offramp", "reboot", "--all", "--yes")
        self.check(all(each.reboots == 1 for each in machines), "each machine rebooted once")
        calls = [call["node"] for call in self.lab.cloud.calls if call["action"] == "reboot"]
        last = f"etcd's leader, {leader.name}, was the last control-plane machine to reboot"
        self.check(calls[2] == leader.name, last)
        self._check_writes(writer)
        await self.lab.kube.delete(workloads.DEPLOYMENTS, "web", "default")
        await self.lab.kube.delete(BUDGETS, "web", "default")

    async def removal(self) -> None:
        lab, fleet = self.lab, self.lab.fleet
        victim = await until("a leader", fleet.leader)
        name, survivor = victim.name, next(m for m in fleet.control_plane if m is not victim)
        await lab.kube.apply(workloads.DEPLOYMENTS, workloads.deployment("ledger", 1, prefer=name))
        await lab.kube.apply(BUDGETS, workloads.budget("ledger", minAvailable=1))
        await until("the ledger pod", lambda: self._require_protected(name))

        self.say(f"2. {name} leads etcd. We remove its machine, while a client writes to etcd.")
        async with Writer().through(survivor) as writer:
            await self.run("offramp", "remove", name, "--yes", "--detach")
            await until("the drain to block", lambda: self._require_blocked(name))
            self.say("3. Leadership has moved. A disruption budget blocks the drain.")
            await self.run("offramp", "status", name)
            self.check(await fleet.leader() is not victim, f"etcd says that {name} no longer leads")

            self.say(f"4. The worker (pid {self.worker.pid}) gets SIGKILL, and is started again.")
            self.worker.kill()
            self.worker = lab.start_worker()

            self.say("5. A signal sets a drain timeout. The removal then finishes.")
            signal = json.dumps({"drainTimeout": "5s", "reason": "the window is closing"})
            await self.run(
                *("temporal", "workflow", "signal", "--workflow-id", f"remove/{lab.name}/{name}"),
                *("--name", "set_timeouts", "--input", signal),
            )
            order = asyncio.create_task(self._removed_in_order(name))
            await self.run("offramp", "status", name, "--watch")

        self.say("6. What etcd, the API server and the provider say.")
        in_order = await asyncio.wait_for(order, 30)
        self.check(in_order, "the member went before the machine, and the Node last")
        await self._check_membership(2)
        self._check_writes(writer)

    def _check_writes(self, writer: Writer) -> None:
        longest = f"{writer.longest_gap * 1000:.0f} ms"
        gap = f"the longest gap in {len(writer.acknowledged)} etcd writes was {longest}"
        self.check(writer.longest_gap < _ELECTION_SECONDS, f"{gap}, under the 1 s of an election")

    async def scale_down(self) -> None:
        await self.lab.kube.delete(BUDGETS, "ledger", "default")
        self.say("7. A NodeGroup over the workers, scaled down with kubectl.")
        await self.run("offramp", "install", quiet=True)
        manifest = _group_manifest("workers", "Worker", "worker", 3)
        await self.run("kubectl", "apply", "-f", "-", stdin=manifest, quiet=True)
        await self._wait_until_ready("workers", quiet=True)
        await self.run("kubectl", "scale", "nodegroup/workers", "--replicas=1")
        await self._wait_until_ready("workers")
        await self.run("kubectl", "get", "nodegroups")
        nodes = await self._node_names(control_plane=False)
        machines = [name for name in self.lab.fleet.machines if name.startswith("worker")]
        one_left = len(nodes) == 1 and nodes == machines
        self.check(one_left, "one worker Node and its machine are left")

    async def upgrade(self) -> None:
        self.say(f"8. The control plane goes back to three machines, and from {_OLD} to {_NEW}.")
        manifest = _group_manifest("control-plane", "ControlPlane", "control-plane", 3)
        (self.lab.folder / "control-plane.json").write_text(json.dumps(manifest))
        await self.run("offramp", "rollout", "-f", "control-plane.json", "--version", _NEW, "--yes")
        await self._check_membership(3)
        answers = [await m.kube.request("GET", "/version") for m in self.lab.fleet.control_plane]
        versions = {answer["gitVersion"] for answer in answers}
        self.check(versions == {_NEW}, f"every API server answers as {_NEW}")

    async def _check_membership(self, size: int) -> None:
        fleet = self.lab.fleet
        members = sorted(member.name for member in await fleet.members())
        nodes = await self._node_names(control_plane=True)
        machines = sorted(machine.name for machine in fleet.control_plane)
        agree = members == nodes == machines and len(members) == size
        self.check(agree, f"members, Nodes and machines agree: {', '.join(members)}")

    async def _node_names(self, control_plane: bool) -> list[str]:
        nodes = await ALL_NODES.fetch(self.lab.kube)
        return sorted(node.name for node in nodes if node.labelled_control_plane == control_plane)

    async def _wait_until_ready(self, group: str, quiet: bool = False) -> None:
        flags = ("--for=condition=Ready", "--timeout=90s")
        await self.run("kubectl", "wait", f"nodegroup/{group}", *flags, quiet=quiet)

    async def _require_protected(self, node: str) -> None:
        pods = [pod for pod in await pods_on(node).fetch(self.lab.kube) if not pod.mirror]
        if not pods or not any(budget.healthy for budget in await ALL_BUDGETS.fetch(self.lab.kube)):
            raise RetryableError("it is not running yet")

    async def _require_blocked(self, node: str) -> None:
        status = json.loads(await self.run("offramp", "status", node, "-o", "json", quiet=True))
        if not any(blocker["kind"] == "budget" for blocker in status["blockers"]):
            raise RetryableError(f"it is at {status['step']}")

    async def _removed_in_order(self, name: str) -> bool:
        """Reads in reverse order of removal, so that a race cannot make the order look wrong."""
        lab = self.lab
        while True:
            try:
                node = any(node.name == name for node in await ALL_NODES.fetch(lab.kube))
                machine = name in lab.fleet.machines
                member = any(member.name == name for member in await lab.fleet.members())
            except RetryableError:
                continue
            if not member <= machine <= node or not node:
                return not (member or machine or node)
            await asyncio.sleep(0.03)


def _demo_error(cause: str, remedy: str = "") -> OfframpError:
    return OfframpError(f"the demo went wrong: {cause}", remedy)


def _group_manifest(name: str, role: str, label: str, replicas: int) -> Json:
    selector = {"matchLabels": {f"node-role.kubernetes.io/{label}": ""}}
    spec = {"role": role, "selector": selector, "replicas": replicas, "zones": ["a", "b", "c"]}
    return {"apiVersion": GROUPS.api, "kind": "NodeGroup", "metadata": {"name": name}, "spec": spec}


async def tell(upgrade: bool, keep: bool) -> None:
    console, task = Console(markup=False, highlight=False), asyncio.current_task()
    assert task is not None
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signal.raise_signal, signal.SIGINT)
    await programs.provide(programs.kubernetes(_NEW))
    console.print("Starting a lab: three etcd members, three API servers, and Temporal...")
    shape = Shape(workers=3, version=_OLD if upgrade else _NEW)
    with tempfile.TemporaryDirectory(prefix="offramp-demo-") as folder:
        async with Lab.running(Path(folder), shape) as lab:
            started = time.monotonic()
            console.print(f"Follow along in the Temporal UI: {lab.ui}")
            demo = _Demo(lab, console)
            try:
                await demo.reboot()
                await demo.removal()
                await demo.scale_down()
                if upgrade:
                    await demo.upgrade()
                demo.say(f"All as promised, in {time.monotonic() - started:.0f} s.")
            except OfframpError as error:
                if keep:
                    console.print(str(error), style="red")
                raise
            finally:
                if keep and not task.cancelling():
                    console.print(
                        f"\nThe lab stays up until Ctrl-C. Its UI is {lab.ui}. In another shell:"
                    )
                    for name, value in lab.shell_exports().items():
                        print(f"  export {name}={shlex.quote(value)}")
                    print(f'  export PATH={folder}/bin:"$PATH"')
                    await asyncio.Event().wait()
