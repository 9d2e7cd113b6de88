"""What a command sees beside an operation's status: its nodes, their hosts' output, and etcd.

It is all read with the user's own rights, and whatever cannot be read is left out.
"""

import asyncio
import re
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from offramp.local.concurrency import gather_some
from offramp.model.errors import OfframpError
from offramp.model.kinds import ADDITION, MAINTENANCE
from offramp.model.names import shortened
from offramp.model.output import LogLine
from offramp.model.provider import UPGRADE
from offramp.model.status import NodeState, State, Status
from offramp.operations.connections import Connections
from offramp.rules.etcd.quorum import count_voters
from offramp.temporal.handle import Operation

if TYPE_CHECKING:
    from offramp.cluster.output import OutputReader

_MOST_NODES, _MOST_HOSTS, _MOST_FAILURES = 30, 10, 5
_LAST_LINES, _LAST_BYTES = 8, 8192
_PHASE = re.compile(r"\[([a-z][a-z/-]+)\] ")


@dataclass
class HostOutput:
    lines: deque[LogLine] = field(default_factory=lambda: deque(maxlen=_LAST_LINES))
    phase: str = ""
    """The phase that kubeadm has last named."""

    def add(self, lines: Iterable[LogLine]) -> None:
        for line in lines:
            if self.lines and self.lines[-1].step != line.step:
                self.lines.clear()
                self.phase = ""
            self.lines.append(line)
            if line.step.startswith(UPGRADE) and (found := _PHASE.match(line.text)):
                self.phase = found[1].removeprefix("upgrade/")

    def is_current(self, status: Status) -> bool:
        """Until a step prints something, the lines are those of the step before it."""
        return bool(self.lines) and self.lines[-1].step.partition(",")[0] == status.host_step


@dataclass
class Seen:
    """Each of these is keyed by a node's name."""

    nodes: dict[str, Status] = field(default_factory=dict)
    output: dict[str, HostOutput] = field(default_factory=dict)
    etcd: str = ""

    def only(self, name: str) -> "Seen":
        return Seen(self.nodes, {name: self.output[name]} if name in self.output else {})


def has_failed_on_its_host(status: Status) -> bool:
    is_retried = any(b.kind in ("action", "overdue") for b in status.blockers) and status.host_step
    return bool(is_retried) or (status.state is State.FAILED and status.kind == "maintenance")


class Watcher:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._readers: dict[str, OutputReader] = {}
        self.seen = Seen()

    async def look_at_nodes(self, status: Status) -> None:
        """Reads the statuses of a batch's nodes that are under way, or that have failed."""
        if status.has_one_node:
            self.seen.nodes[status.target] = status
        rows = status.progress.nodes if status.progress else []
        wanted = [row for row in rows if row.state is NodeState.UNDER_WAY][:_MOST_NODES]
        for row in [row for row in rows if row.state is NodeState.FAILED][:_MOST_FAILURES]:
            if not ((known := self.seen.nodes.get(row.name)) and known.state.is_final):
                wanted.append(row)
        await gather_some(self._look_at_node(status, row.name) for row in wanted)

    async def _look_at_node(self, batch: Status, name: str) -> None:
        workflow_id = shortened(MAINTENANCE.workflow_id(batch.cluster, name))
        with suppress(OfframpError):
            found = await Operation(await self._connections.session(), workflow_id).status()
            if batch.started_at <= found.started_at <= (batch.finished_at or found.started_at):
                self.seen.nodes[name] = found

    async def read_output(self) -> None:
        working = [s for s in self.seen.nodes.values() if s.host_step and not s.state.is_final]
        joining = [s for s in self.seen.nodes.values() if s.step == ADDITION.first_step]
        await gather_some(self._read(each, 10) for each in [*working, *joining][:_MOST_HOSTS])

    async def read_failures(self, may_start_pod: bool) -> None:
        failed = [each for each in self.seen.nodes.values() if has_failed_on_its_host(each)]
        seconds = 20 if may_start_pod else 5
        await gather_some(self._read(s, seconds, may_start_pod) for s in failed[:_MOST_FAILURES])

    async def _read(self, status: Status, seconds: float, may_start_pod: bool = False) -> None:
        from offramp.cluster.output import OutputReader

        if (host := status.host) is None:
            return
        with suppress(OfframpError, TimeoutError):
            cluster = await self._connections.cluster_even_if_down()
            new = OutputReader(cluster, host, _LAST_BYTES, self._connections.service)
            reader = self._readers.setdefault(host.operation_id, new)
            output = self.seen.output.setdefault(status.target, HostOutput())
            async with asyncio.timeout(seconds), reader.one_at_a_time:
                output.add(await reader.read(may_start_pod))
                while not reader.has_caught_up:
                    output.add(await reader.read(may_start_pod))
                output.add(reader.take_unfinished() if status.state.is_final else ())

    async def look_at_etcd(self) -> None:
        try:
            cluster = await self._connections.cluster()
            view = (await cluster.with_etcd(await cluster.topology())).etcd
        except OfframpError:
            view = None
        if view is None:
            self.seen.etcd = self.seen.etcd and "etcd: no answer"
            return
        voters, leader = count_voters(view.voters), view.member(view.leader)
        self.seen.etcd = f"etcd: {voters.healthy} of {voters.voters} healthy"
        self.seen.etcd += f", {leader.label} leads" if leader else ""
