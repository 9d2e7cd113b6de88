"""`logs`: what a node's work has printed."""

import json
import sys
from dataclasses import asdict

from offramp.cli.options import GlobalOptions
from offramp.client import Offramp


async def show(options: GlobalOptions, node: str, follow: bool) -> None:
    step = None
    async with Offramp.open(*options.connection_flags) as offramp:
        async for line in offramp.logs(node, follow=follow):
            if options.json:
                print(json.dumps(asdict(line)))
            else:
                print(line.text if line.step == step else f"==> {line.step} <==\n{line.text}")
            step = line.step
    if step is None:
        where = "What the service runs itself can be read only on its host, as its user."
        print(f"Nothing has been printed for {node}. {where}", file=sys.stderr)
