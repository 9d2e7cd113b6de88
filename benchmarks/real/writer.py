"""Runs in the bed's network, and writes to each etcd member in turn until its input ends.

It prints a line after its first write, and at the end the longest gap and the number of new terms.
"""

import asyncio
import itertools
import json
import ssl
import sys
import time
from contextlib import suppress
from pathlib import Path

import aiohttp

_INTERVAL_SECONDS = 0.05


async def write(keys: Path, addresses: list[str]) -> None:
    context = ssl.create_default_context(cafile=keys / "ca.crt")
    context.load_cert_chain(keys / "healthcheck-client.crt", keys / "healthcheck-client.key")
    moments: list[float] = []
    terms: set[int] = set()

    async def put(address: str) -> None:
        url = f"https://{address}:2379/v3/kv/put"
        with suppress(aiohttp.ClientError, TimeoutError):
            async with session.post(url, json={"key": "d3JpdGVy"}, ssl=context) as answer:
                terms.add(int((await answer.json())["header"]["raft_term"]))
                moments.append(time.monotonic())

    timeout, connector = aiohttp.ClientTimeout(total=3), aiohttp.TCPConnector(limit=0)
    session = aiohttp.ClientSession(timeout=timeout, connector=connector, raise_for_status=True)
    async with session, asyncio.TaskGroup() as puts:
        await put(addresses[0])
        print(min(terms), flush=True)
        end = puts.create_task(asyncio.to_thread(sys.stdin.read))
        for address in itertools.takewhile(lambda _: not end.done(), itertools.cycle(addresses)):
            puts.create_task(put(address))
            await asyncio.sleep(_INTERVAL_SECONDS)
        moments.append(time.monotonic())
    gap = max(later - earlier for earlier, later in itertools.pairwise(moments))
    print(json.dumps([gap, max(terms) - min(terms)]))


if __name__ == "__main__":
    asyncio.run(write(Path(sys.argv[1]), sys.argv[2:]))
