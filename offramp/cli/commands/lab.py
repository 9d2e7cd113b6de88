"""The commands that try Offramp out on a lab."""

from typing import Annotated

from offramp.cli.app import app, command, new_app, target_argument
from offramp.cli.options import (
    ConnectionOptions,
    option,
)


@command("demo")
async def demo(
    _: ConnectionOptions,
    upgrade: Annotated[bool, option("--upgrade", help="Also upgrade from 1.33 to 1.34.")] = False,
    keep: Annotated[bool, option("--keep", help="Leave the lab up until Ctrl-C.")] = False,
) -> None:
    """Watch a rolling reboot and a removal, on a lab of its own.

    It never touches the cluster that your kubeconfig names.
    """
    from offramp.cli import demo

    await demo.tell(upgrade, keep)


lab_app = new_app("A disposable real control plane on this machine.")
app.add_typer(lab_app, name="lab")


@command("up", lab_app)
async def lab_up(
    _: ConnectionOptions,
    control_planes: Annotated[int, option("--control-planes", help="Default 3.", min=1, max=7)] = 3,
    workers: Annotated[int, option("--workers", help="Default 2.", min=0, max=1000)] = 2,
    version: Annotated[str, option("--version", help="v1.34.3 (default) or v1.33.4.")] = "v1.34.3",
    flavour: Annotated[
        str, option("--flavour", help="kubeadm (default), kubespray, k0s, k3s or rke2.")
    ] = "kubeadm",
    no_worker: Annotated[bool, option("--no-worker", help="Do not run offramp worker.")] = False,
    clusters: Annotated[
        int, option("--clusters", help="For a fleet. Default 1.", min=1, max=5)
    ] = 1,
) -> None:
    """Start the lab in the background."""
    from offramp.cli import lab

    await lab.up(control_planes, workers, version, flavour, not no_worker, clusters)


@command("env", lab_app)
async def lab_env(_: ConnectionOptions) -> None:
    """Print exports for kubectl, etcdctl, temporal and offramp."""
    from offramp.cli import lab

    await lab.env()


def _power(name: str, help: str) -> None:
    @command(name, lab_app, help=help)
    async def power(
        _: ConnectionOptions, machine: Annotated[str, target_argument("Its name.", "NODE")]
    ) -> None:
        from offramp.cli import lab

        await lab.power(name, machine)


_power("stop", "Cut a machine's power.")
_power("start", "Switch a machine on, with a new boot ID.")
_power("reboot", "Reboot a machine, as a person would.")


@command("down", lab_app)
async def lab_down(_: ConnectionOptions) -> None:
    """Stop the lab and delete its data."""
    from offramp.cli import lab

    await lab.down()
