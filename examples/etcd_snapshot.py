#!/usr/bin/env python3
"""A pre-terminate hook that saves etcd: etcd_snapshot.py FOLDER ENDPOINTS [ETCDCTL FLAG...]

ENDPOINTS is a comma-separated list, of which the first healthy one is used.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from protocol import Failed, Json, answer, locked


def is_whole(snapshot: Path) -> bool:
    """etcd ends a snapshot with the SHA-256 of the rest."""
    if not snapshot.exists() or (left := snapshot.stat().st_size - 32) <= 0:
        return False
    digest = hashlib.sha256()
    with snapshot.open("rb") as file:
        while chunk := file.read(min(left, 1 << 20)):
            digest.update(chunk)
            left -= len(chunk)
        return file.read() == digest.digest()


def etcdctl(endpoint: str, *arguments: str) -> bool:
    # As a variable, because etcdctl refuses a flag that repeats one.
    env = os.environ | {"ETCDCTL_ENDPOINTS": endpoint}
    command = ["etcdctl", *sys.argv[3:], *arguments]
    try:
        return subprocess.run(command, env=env, capture_output=True).returncode == 0
    except FileNotFoundError:
        raise Failed("etcdctl is not on PATH") from None


def main(request: Json) -> Json:
    if request["role"] != "ControlPlane":
        return {"message": "a worker needs no snapshot"}
    folder, endpoints = Path(sys.argv[1]), sys.argv[2].split(",")
    folder.mkdir(parents=True, exist_ok=True)
    name = quote(f"{request['cluster']}-{request['node']}-{request['operationId']}", safe="")
    snapshot = folder / f"{name}.db"
    with locked(folder / ".lock"):
        while not is_whole(snapshot):
            if not endpoints:
                raise Failed("no etcd endpoint gave a whole snapshot")
            # A member that is cut off from the rest would hand over stale data.
            if etcdctl(endpoint := endpoints.pop(0), "endpoint", "health"):
                etcdctl(endpoint, "snapshot", "save", str(snapshot))
    return {"message": f"saved {snapshot.name}"}


if __name__ == "__main__":
    answer(main)
