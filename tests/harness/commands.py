"""Running a program as an operator would."""

import asyncio
import json
from dataclasses import dataclass


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        """As one line, however it was wrapped."""
        return " ".join(f"{self.out} {self.err}".split())


async def run(command, env, cwd, stdin=""):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *map(str, command), stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd
    )
    try:
        out, err = await asyncio.wait_for(process.communicate(stdin.encode()), 240)
    finally:
        if process.returncode is None:
            process.kill()
    assert b"Traceback" not in err, err.decode()
    return Ran(process.returncode, out.decode(), err.decode())
