"""Reading what one operation's work has printed, line by line, with the reader's own rights."""

import asyncio
import re
from collections.abc import Iterable

from offramp.cluster.cluster import Cluster
from offramp.hosts.output import output_program, read_output
from offramp.local import jobs
from offramp.model.output import LogLine, OutputWanted, Printed
from offramp.model.service import InstalledService
from offramp.model.status import HostRef
from offramp.providers.pod.config import PodConfig
from offramp.providers.provider import PLAN, Provider

_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(\a|\x1b\\)?)")
_FULL_ANSWER = 40_000
_LONGEST_LINE = 1 << 16


class OutputReader:
    def __init__(
        self, cluster: Cluster, host: HostRef, last_bytes: int, service: InstalledService | None
    ) -> None:
        """With a `service`, a pod reads it if the reader has no such provider."""
        self._service = service
        self._cluster = cluster
        self._host = host
        self._last_bytes = last_bytes
        self._read_up_to: dict[str, int] = {}
        self._unfinished: dict[str, bytes] = {}
        self.has_caught_up = False
        self.one_at_a_time = asyncio.Lock()

    async def read(self, may_start_pod: bool = False) -> list[LogLine]:
        """Returns the whole lines that are new."""
        host = self._host
        about = host.operation_id, self._read_up_to, self._last_bytes
        printed = jobs.output(wanted := OutputWanted(*about))
        if provider := self._provider():
            answer = await provider.ask(host.machine, output_program(wanted), may_start_pod)
            printed += read_output(answer) if answer else []
        self.has_caught_up = sum(len(each.data) for each in printed) < _FULL_ANSWER
        return [line for each in printed for line in self._lines(each)]

    def _provider(self) -> Provider | None:
        name, cluster = self._host.provider, self._cluster
        if name in cluster.config.providers:
            return cluster.provider(name or "", PLAN)
        if name and self._service:
            return cluster.built(name, PodConfig(image=self._service.host_image), PLAN)
        return None

    def take_unfinished(self) -> list[LogLine]:
        """The last line of each job that no newline has ended, such as a prompt."""
        rests, self._unfinished = self._unfinished, {}
        return [line for job, rest in rests.items() for line in self._clean(job, [rest])]

    def _lines(self, printed: Printed) -> list[LogLine]:
        job, is_cut = printed.job, printed.start and printed.job not in self._read_up_to
        self._read_up_to[job] = printed.start + len(printed.data)
        *lines, rest = (self._unfinished.get(job, b"") + printed.data).split(b"\n")
        self._unfinished[job] = rest[-_LONGEST_LINE:]
        if is_cut and lines:
            lines[0] = f"(the first {printed.start + len(lines[0])} bytes are left out)".encode()
        return self._clean(job, lines)

    def _clean(self, job: str, lines: Iterable[bytes]) -> list[LogLine]:
        """A host must not be able to steer the reader's terminal."""
        step, cleaned = _step_of(job, self._host.operation_id), []
        for line in lines:
            shown = line.decode(errors="replace").rstrip("\r").rpartition("\r")[2]
            text = "".join(c for c in _ESCAPES.sub("", shown).expandtabs() if c.isprintable())
            if text.strip():
                cleaned.append(LogLine(step, text.removeprefix("offramp reason ").rstrip()))
        return cleaned


def _step_of(job: str, operation_id: str) -> str:
    rest = re.split(f"{re.escape(operation_id)}-|{re.escape(operation_id[:8])}-", job)[-1]
    name, _, attempt = rest.partition(" ")[0].rpartition("-")
    if not attempt.isdigit():
        return rest
    return f"{name}, attempt {attempt}" if int(attempt) > 1 else name
