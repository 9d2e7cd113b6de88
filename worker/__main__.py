"""The entry point of both `offramp worker` and the embedded service."""

import argparse
import asyncio
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from offramp.files.settings import load_settings
from offramp.local.memory import collect_seldom
from offramp.model.errors import OfframpError
from offramp.tracing import exporting
from worker import logs, service
from worker.own_temporal import own_temporal
from worker.temporal_relay import relaying_temporal


async def _run(args: argparse.Namespace) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    if args.embedded:
        from worker.embedded.service import serve  # Only this one needs gRPC's server.

        await serve(args.embedded, stop)
    else:
        paths = args.config or [None]
        clusters = [load_settings(path, args.kubeconfig, args.context) for path in paths]
        async with AsyncExitStack() as cleanup:
            if args.own_temporal:
                await cleanup.enter_async_context(own_temporal(args.own_temporal, stop))
            elif args.relay_temporal:
                await cleanup.enter_async_context(relaying_temporal())
            await service.serve(clusters, args.health_address, args.metrics_address, stop)


def main() -> None:
    parser = argparse.ArgumentParser(prog="offramp worker")
    parser.add_argument("--config", type=Path, action="append")
    parser.add_argument("--kubeconfig", type=Path)
    parser.add_argument("--own-temporal", type=Path)
    for flag in (
        "--context",
        "--health-address",
        "--metrics-address",
        "--embedded",
        "--relay-temporal",
    ):
        parser.add_argument(flag)
    logs.configure()
    collect_seldom()
    try:
        with exporting("offramp-worker"):
            asyncio.run(_run(parser.parse_args()))
    except OfframpError as error:
        print(f"offramp: {error}", file=sys.stderr)
        sys.exit(error.exit_status)


main()
