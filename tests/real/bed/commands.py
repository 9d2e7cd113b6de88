"""The command line of a bed."""

import os
import sys

import typer

from tests.real.bed.processes import BedError

_PASS_THROUGH = {"allow_interspersed_args": False}


def main(package, bed, up):
    """`up` is the one command whose options differ from bed to bed."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.command()
    def check():
        """Say whether the bed can run on this host."""
        if why := bed.why_it_cannot_run():
            raise BedError(f"the real bed cannot run here: {why}")

    app.command()(up)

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
        app(prog_name=f"python -m {package}")
    except BedError as error:
        sys.exit(str(error))
