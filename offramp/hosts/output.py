"""Asking a host what an operation's jobs have printed."""

from base64 import b64decode

from offramp.hosts.script import FOLDER, Answer, program
from offramp.model.output import OutputWanted, Printed


def output_program(wanted: OutputWanted) -> str:
    known = "\n".join(f"{job} {size}" for job, size in wanted.read_up_to.items())
    words = "output", wanted.operation_id, str(wanted.last_bytes)
    return program(*words, text=known, parts=[FOLDER / "output.sh"])


def read_output(answer: Answer) -> list[Printed]:
    lines = (line.split(" ") for line in answer.lines.get("output", ()))
    return [Printed(job, int(start), b64decode(data)) for job, start, data in lines]
