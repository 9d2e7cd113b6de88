"""What is read from a provider's or a hook's output."""

from datetime import timedelta

import pytest

from offramp.providers.commands import call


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
async def test_only_an_object_that_ends_the_output_is_kept(tmp_path, printed, said):
    request = {"cluster": "prod", "operationId": "op"}
    reply = await call(
        "it", ["printf", "%s", printed], tmp_path, timedelta(minutes=1), request, None
    )
    assert reply.message == f"it is done{said}"
