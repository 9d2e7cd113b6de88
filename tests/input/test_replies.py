"""What is read from a provider's or a hook's output."""

from datetime import timedelta

import pytest

from offramp.files.settings import Settings
from offramp.model.config import Config
from offramp.providers.commands import Commands


@pytest.mark.parametrize(
    ("printed", "said"),
    [
        ('{"message": "ok"}', ": ok"),
        ('chatter\n{\n  "message": "ok"\n}\r\n\n', ": ok"),
        ('{"message": "a token"}\n{"message": "ok"}\n', ": ok"),
        ('{"message": "a token"}\nmore of the log\n', ""),
        ('{"message": 5}', ""),
        ("", ""),
    ],
)
async def test_only_an_object_that_ends_the_output_is_kept(printed, said):
    commands = Commands(Settings(Config()), "prod", "op")
    reply = await commands.run("it", ["printf", "%s", printed], timedelta(minutes=1), None)
    assert reply.message == f"it is done{said}"
