"""Running Offramp on the bed, and watching what it must keep meanwhile."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

from tests.real.bed.processes import BedError


def objects(bed, *what):
    return json.loads(bed.kubectl("get", *what, "--output=json"))["items"]


def node_info(bed, key):
    return {n["metadata"]["name"]: n["status"]["nodeInfo"][key] for n in objects(bed, "nodes")}


@contextmanager
def offramp(bed, folder, *words):
    """Gives the running command. `folder` holds its offramp.yaml."""
    command = list(map(str, [*bed.operator(), "offramp", *words]))
    with subprocess.Popen(command, cwd=folder, stdout=sys.stdout) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def budget_is_kept(bed):
    """The budget of workload.yaml lets one of six pods be away."""
    counts, stop = [], threading.Event()

    def count():
        while not stop.is_set():
            with suppress(BedError):
                pods = objects(bed, "pods", "--selector=app=web")
                staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
                conditions = (c for pod in staying for c in pod["status"].get("conditions", ()))
                counts.append(
                    sum((c["type"], c["status"]) == ("Ready", "True") for c in conditions)
                )
            time.sleep(1)

    (thread := threading.Thread(target=count)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert min(counts) >= 5
