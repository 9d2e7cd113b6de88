"""Which operation each node of one command waits for, so that only so many are out at once."""

from collections.abc import Iterable
from typing import TypeVar

from temporalio.client import Client

from offramp.model.group import Amount
from offramp.model.node import NodeRequest, RemovalRequest
from offramp.rules.group.moves import resolve
from offramp.temporal.operations import describe

R = TypeVar("R", bound=NodeRequest)


class NodeSequence:
    """Each of `maxUnavailable` lines takes one node at a time. The first has the control plane.

    An operation waits only for one that was started before it, so they never wait in a circle.
    """

    def __init__(self, client: Client, max_unavailable: Amount, nodes: int) -> None:
        self._client = client
        self._has_limit = max_unavailable != "100%"
        lines = min(max(resolve(max_unavailable, nodes, round_up=False), 1), max(nodes, 1))
        self._lines: list[list[tuple[str, str]]] = [[] for _ in range(lines)]

    async def begin_with(self, workflow_ids: Iterable[str]) -> None:
        """Those of these operations that are running keep their places."""
        runs = [await describe(self._client, each) for each in workflow_ids]
        for run in sorted(filter(None, runs), key=lambda run: run.start_time):
            if run.close_time is None:
                self._line(False).append((run.id, run.raw_info.first_run_id))

    def placed(self, request: R, control_plane: bool) -> R:
        if isinstance(request, RemovalRequest):
            request = request.but(max_unavailable=len(self._lines) if self._has_limit else None)
        if line := self._line(control_plane):
            return request.but(after=line[-1][0], after_run=line[-1][1])
        return request

    async def add(self, workflow_id: str, control_plane: bool) -> None:
        is_known = any(workflow_id == each for line in self._lines for each, _ in line)
        if not is_known and (run := await describe(self._client, workflow_id)):
            self._line(control_plane).append((run.id, run.raw_info.first_run_id))

    def _line(self, control_plane: bool) -> list[tuple[str, str]]:
        return self._lines[0] if control_plane else min(self._lines, key=len)
