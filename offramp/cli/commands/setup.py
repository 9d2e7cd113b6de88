"""The commands that set Offramp up."""

import os
from pathlib import Path
from typing import Annotated

import typer

from offramp.cli.app import command
from offramp.cli.options import (
    CONFIG_HELP,
    ConnectionOptions,
    Context,
    Kubeconfig,
    Schema,
    option,
)


@command("init")
async def init(options: ConnectionOptions) -> None:
    """Write an offramp.yaml that is tied to this cluster."""
    from offramp.cli import init

    await init.run(options)


@command("worker")
async def worker(
    config: Annotated[
        list[Path] | None, option("--config", help=f"Once for each cluster. {CONFIG_HELP}")
    ] = None,
    health_address: Annotated[
        str | None, option("--health-address", metavar="HOST:PORT", help="/healthz and /readyz.")
    ] = None,
    metrics_address: Annotated[
        str | None, option("--metrics-address", metavar="IP:PORT", help="/metrics.")
    ] = None,
    own_temporal: Annotated[
        Path | None,
        option(
            "--own-temporal",
            metavar="FOLDER",
            help="Run Temporal's development server too, with its data here.",
        ),
    ] = None,
    relay_temporal: Annotated[
        bool,
        option(
            "--relay-temporal", help="Pass calls to 127.0.0.1:7233 on to Temporal, for commands."
        ),
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run the service: Temporal worker and controller."""
    from offramp.local.processes import module_command, module_environment

    files = config if isinstance(config, list) else [config]  # Before the command, there is one.
    flags: list[tuple[str, object]] = [("config", file) for file in files]
    flags += [("kubeconfig", kubeconfig), ("context", context)]
    flags += [("health-address", health_address), ("metrics-address", metrics_address)]
    flags += [("own-temporal", own_temporal), ("relay-temporal", relay_temporal)]
    command = module_command("worker", *(f"--{name}={value}" for name, value in flags if value))
    os.execve(command[0], command, module_environment())


@command("install")
async def install(
    options: ConnectionOptions,
    show: Annotated[bool, option("--print", help="Print the manifests instead.")] = False,
    authorization: Annotated[
        bool, option("--authorization", help="Also what `authorization: Cluster` needs.")
    ] = False,
) -> None:
    """Install the CRDs and the service's RBAC."""
    from offramp.cli import setup

    await setup.install(options, show, authorization)


@command("schema")
async def schema(
    _: ConnectionOptions, kind: Annotated[Schema, typer.Argument(metavar="config|nodegroup")]
) -> None:
    """Print the JSON Schema of offramp.yaml, or of a NodeGroup."""
    from offramp.files.schemas import schema_text

    print(schema_text(kind))


@command("uninstall")
async def uninstall(
    options: ConnectionOptions,
    force: Annotated[bool, option("--force", help="Even with operations under way.")] = False,
) -> None:
    """Remove all that Offramp has put in the cluster."""
    from offramp.cli import setup

    await setup.uninstall(options, force)
