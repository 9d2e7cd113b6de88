"""A command in a real terminal, and the screen that a person would see."""

import re
from contextlib import suppress

import pexpect
import pyte

from tests.harness.waiting import eventually


class Terminal:
    def __init__(self, words, env, folder, columns=80, lines=24):
        self.screen = pyte.Screen(columns, lines)
        self._stream = pyte.ByteStream(self.screen)
        env = {k: v for k, v in env.items() if k not in ("COLUMNS", "LINES")} | {"TERM": "xterm"}
        program, *rest = map(str, words)
        self._child = pexpect.spawn(program, rest, env=env, cwd=folder, dimensions=(lines, columns))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._child.close(force=True)

    @property
    def text(self):
        with suppress(pexpect.TIMEOUT, pexpect.EOF):
            while True:
                self._stream.feed(self._child.read_nonblocking(1 << 16, timeout=0.02))
        return "".join(f"{line.rstrip()}\n" for line in self.screen.display)

    async def shows(self, pattern, seconds=45):
        def look():
            text = self.text
            assert re.search(pattern, text), text
            return text

        return await eventually(look, seconds)

    async def exit_status(self, seconds=90):
        await eventually(lambda: self.text and not self._child.isalive(), seconds)
        return self._child.exitstatus
