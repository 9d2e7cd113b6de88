"""Keeping two operators apart without Leases: each host has a lock that one ssh session holds."""

import asyncio
import shlex
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from offramp.hosts.script import Answer, HostError
from offramp.model.errors import Refused
from offramp.model.wording import one_line
from offramp.providers.ssh.host import Host

_SIGN_OF_LIFE_SECONDS = 10
# The lock goes with the session, or a minute after the last line from it.
_HOLD = """mkdir -p /var/lib/offramp && cd /var/lib/offramp && exec 9>>outage.lock || exit
echo; flock -w 3 9 || {{ echo "offramp holder $(cat outage.lock)"; exit; }}
echo {holder} >outage.lock; echo "offramp locked true"
while timeout 60 head -n 1 | grep -q .; do :; done"""


@asynccontextmanager
async def locked(hosts: Mapping[str, Host], by: str) -> AsyncIterator[Callable[[], None]]:
    """Gives a function that raises once a lock has been lost. All take them in the same order."""
    holder = shlex.quote(one_line(f"{by} on {socket.gethostname()}"))
    sessions: dict[str, asyncio.subprocess.Process] = {}

    async def keep_alive() -> None:
        while True:
            for session in sessions.values():
                with suppress(OSError, RuntimeError):
                    assert session.stdin is not None
                    session.stdin.write(b".\n")
            await asyncio.sleep(_SIGN_OF_LIFE_SECONDS)

    def check() -> None:
        for name, session in sessions.items():
            if session.returncode is not None:
                raise HostError(f"the connection that held the lock on {name} has ended")

    async with AsyncExitStack() as cleanup:
        cleanup.callback(asyncio.create_task(keep_alive()).cancel)
        for name, host in sorted(hosts.items()):
            session = await cleanup.enter_async_context(host.feeding(_HOLD.format(holder=holder)))
            await _await_lock(name, host, session)
            sessions[name] = session
        yield check


async def _await_lock(name: str, host: Host, session: asyncio.subprocess.Process) -> None:
    assert session.stdout is not None and session.stderr is not None
    async for line in session.stdout:
        answer = Answer.read(line.decode(errors="replace"))
        if answer["locked"]:
            return
        if "holder" in answer.lines:
            cause = f"{one_line(answer['holder']) or 'somebody'} is working on {name} now"
            raise Refused(cause, "Let that command end. If it has died, try again in a minute.")
    raise host.error(await session.stderr.read(), "it could not take Offramp's lock")
