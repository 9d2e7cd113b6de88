"""Removing a node from Python: python remove_node.py NODE [--yes]"""

import argparse
import asyncio
import sys

from offramp.client import Offramp, OfframpError


async def remove(node: str, really: bool) -> int:
    async with Offramp.open() as offramp:
        plan = await offramp.plan_removal([node], drain_timeout="10m", on_drain_timeout="Hold")
        for refusal in plan.refusals:
            print(f"refused: {refusal.message}")
        if plan.refusals:
            return 3
        if not really:
            print(f"{node} can be removed; pass --yes to do it")
            return 0
        (removal,) = await offramp.remove(plan, reason="retired by a script")
        async for status in removal.follow():
            print(status.state, status.step, *(blocker.message for blocker in status.blockers))
        return status.state.exit_status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("node")
    parser.add_argument("--yes", action="store_true")
    given = parser.parse_args()
    try:
        sys.exit(asyncio.run(remove(given.node, given.yes)))
    except OfframpError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
