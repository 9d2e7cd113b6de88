"""Running Offramp's scripts on one machine as the provider does: by ssh, as a user with sudo."""

import asyncio
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from offramp.hosts.script import program
from offramp.providers.ssh import host
from tests.real.bed.processes import until


@contextmanager
def bed_without_a_cluster(kind):
    with tempfile.TemporaryDirectory(prefix="offramp-") as folder:
        bed = kind(Path(folder) / "bed")
        try:
            bed.prepare()
            with patch.object(host, "_SSH", (*map(str, bed.operator()), *host._SSH)):
                yield bed
        finally:
            bed.down()


def ask(machine, text):
    return asyncio.run(host.Host(machine.name, "ops").run(text))


def job(machine, name, text):
    """Returns the reply for a job, once that has ended."""
    ask(machine, program("job", name, "detach", text=text))

    def ended():
        reply = ask(machine, program("facts", name)).job_reply("it")
        return reply.outcome != "running" and reply

    return until(f"the job {name}", ended, 300)


def check(machine, steps, version):
    """Returns why the plan would say that the host cannot install the version."""
    return ask(machine, steps.program("check-upgrade", version)).reason
