"""The bed by hand: python -m tests.real.bed --help"""

import os
import sys
import tempfile
from pathlib import Path

import typer

from tests.real.bed.k0s.cluster import K0sBed
from tests.real.bed.kubeadm.cluster import KubeadmBed
from tests.real.bed.processes import BedError

_PASS_THROUGH = {"allow_interspersed_args": False}

folder = os.environ.get("REAL_DIR") or Path(tempfile.gettempdir()) / "offramp-real-bed"
bed = (K0sBed if os.environ.get("REAL_DISTRIBUTION") == "k0s" else KubeadmBed)(folder)
app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.command()
def check():
    """Say whether the bed can run on this host."""
    if why := bed.why_it_cannot_run():
        raise BedError(f"the real bed cannot run here: {why}")


@app.command()
def up(control_planes: int = 3, workers: int = 2):
    """Start a cluster."""
    bed.up(control_planes, workers)


@app.command()
def down():
    """Stop it, and delete its files."""
    bed.down()


@app.command()
def add(machine: str, through: str = "cp-1"):
    """Start another machine, such as cp-4 or w-3, and join it."""
    bed.add(machine, through)


@app.command()
def off(machine: str):
    """Cut a machine's power."""
    bed.machine(machine).power_off()


@app.command()
def reboot(machine: str):
    """Cut a machine's power if it is on, and start it again."""
    bed.machine(machine).power_off()
    bed.machine(machine).power_on()


@app.command(context_settings=_PASS_THROUGH)
def run(command: list[str]):
    """Run a command as the operator, who has admin.conf, kubectl and ssh."""
    words = [str(word) for word in (*bed.operator(), *command)]
    os.execvp(words[0], words)


try:
    app(prog_name=f"python -m {__package__}")
except BedError as error:
    sys.exit(str(error))
