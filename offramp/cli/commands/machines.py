"""The commands that add and remove machines."""

from pathlib import Path
from typing import Annotated

import typer

from offramp.cli.app import command, target_argument
from offramp.cli.options import (
    GlobalOptions,
    LimitOptions,
    MaxUnavailable,
    Reason,
    Selector,
    StartOptions,
    Surge,
    option,
)


@command("remove")
async def remove(
    options: GlobalOptions,
    how: StartOptions,
    limits: LimitOptions,
    targets: Annotated[
        list[str] | None,
        target_argument("Nodes' names, or member/<hex id>. Or give -l.", "[TARGET]..."),
    ] = None,
    selector: Selector = None,
    provider: Annotated[
        str | None, option("--provider", metavar="NAME", help="Who destroys the machine.")
    ] = None,
    max_unavailable: MaxUnavailable = None,
    surge: Surge = False,
    reason: Reason = None,
) -> int:
    """Remove nodes: show the plan, ask, run and follow.

    Repeating it attaches to the running removal.
    """
    from offramp.cli import controls, start

    return await start.remove(
        options,
        how,
        targets or (),
        selector,
        provider,
        controls.limits(limits),
        reason or "",
        surge,
        max_unavailable,
    )


@command("rollout")
async def rollout(
    options: GlobalOptions,
    how: StartOptions,
    file: Annotated[Path, option("-f", "--file", help="A NodeGroup manifest, or - for stdin.")],
    replicas: Annotated[int | None, option("--replicas", help="Overrides the file.", min=0)] = None,
    version: Annotated[str | None, option("--version", help="Overrides the file.")] = None,
    group: Annotated[str | None, option("--group", help="Which of the file's groups.")] = None,
    surge: Surge = False,
    reason: Reason = None,
) -> int:
    """Scale or upgrade a group. Needs no CRD.

    Repeating it updates the running rollout.
    """
    from offramp.cli import start
    from offramp.files.manifests import load_group

    return await start.rollout(
        options, how, load_group(file, group, replicas, version), surge, reason
    )


@command("add")
async def add(
    options: GlobalOptions,
    how: StartOptions,
    host: Annotated[str, typer.Argument(metavar="HOST", help="As you would give it to ssh.")],
    role: Annotated[
        str, option("--role", metavar="worker|control-plane", help="What it joins as.")
    ],
    name: Annotated[
        str | None, option("--name", metavar="NAME", help="Its Node's. Default: the host's own.")
    ] = None,
    provider: Annotated[
        str | None, option("--provider", metavar="NAME", help="Who joins it.")
    ] = None,
    reason: Reason = None,
) -> int:
    """Join a host to the cluster. Needs no NodeGroup.

    If the join fails, the host is reset again.
    """
    from offramp.cli import start

    return await start.add(options, how, host, role, name, provider, reason)
