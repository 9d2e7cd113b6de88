"""Printing a report on one cluster, or on each cluster of a fleet."""

import json
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TypeVar

from offramp.cli.options import GlobalOptions
from offramp.cli.text import print_json, wrapped
from offramp.model.base import Json, Model
from offramp.model.errors import OfframpError
from offramp.operations.connections import Connections

R = TypeVar("R", bound=Model)


async def report(
    options: GlobalOptions,
    fleet: Path | None,
    read: Callable[[Connections], Awaitable[R]],
    describe: Callable[[R], Iterable[str]],
    is_good: Callable[[R], bool] = lambda _: True,
) -> int:
    if fleet is None:
        async with Connections.open(*options.connection_flags) as connections:
            found = await read(connections)
        print_json(found) if options.json else print("\n".join(describe(found)))
        return int(not is_good(found))
    from offramp.operations.fleets import FleetConnections

    options.require_no_cluster()
    async with AsyncExitStack() as cleanup:
        answers = await FleetConnections(fleet, cleanup).side_by_side(read)
    listed: list[Json] = []
    for member, each in answers:
        about = {"file": member.label, "stage": member.stage.name}
        if isinstance(each, OfframpError):
            listed.append(about | {"error": str(each)})
        else:
            listed.append(about | {"report": each.as_json()})
        if not options.json:
            lines = wrapped(str(each), "✗ ") if isinstance(each, OfframpError) else describe(each)
            print(f"{member.label} (stage {member.stage.name})", *lines, "", sep="\n")
    if options.json:
        print(json.dumps(listed, indent=2))
    return int(any(isinstance(each, OfframpError) or not is_good(each) for _, each in answers))
