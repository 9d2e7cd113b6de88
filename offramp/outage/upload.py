"""Copying a backup to a host, as a stream."""

import asyncio
import hashlib
import shlex
from typing import Any

from offramp.backups.reading import read_file
from offramp.hosts.script import Answer, HostError
from offramp.model.backup import BackupInfo
from offramp.providers.ssh.host import Host


async def upload(host: Host, backup: BackupInfo, identities: list[Any], path: str) -> None:
    file, sent, loop = shlex.quote(path), hashlib.sha256(), asyncio.get_running_loop()
    script = f'umask 077; cat >{file} && echo && echo "offramp sum $(sha256sum <{file})"'
    async with host.feeding(script) as process:
        stdin = process.stdin
        assert stdin is not None

        async def send(chunk: bytes) -> None:
            stdin.write(chunk)
            await stdin.drain()

        def write(chunk: bytes) -> None:
            sent.update(chunk)
            try:
                asyncio.run_coroutine_threadsafe(send(chunk), loop).result()
            except OSError:
                raise HostError(f"the copy to {host.destination} was cut off") from None

        await asyncio.to_thread(read_file, backup, backup.name, identities, write)
        stdin.close()
        stdout, stderr = await process.communicate()
    if not Answer.read(stdout.decode(errors="replace"))["sum"].startswith(sent.hexdigest()):
        raise host.error(stderr, "the backup did not arrive whole")
