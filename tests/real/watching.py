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
    seen, stop = [], threading.Event()

    def is_ready(pod):
        conditions = {(c["type"], c["status"]) for c in pod["status"].get("conditions", ())}
        return ("Ready", "True") in conditions and "deletionTimestamp" not in pod["metadata"]

    def watch():
        while not stop.is_set():
            with suppress(BedError):
                pods = objects(bed, "pods", "--selector=app=web")
                away = [(p["spec"].get("nodeName"), p["status"]) for p in pods if not is_ready(p)]
                seen.append((time.strftime("%X"), len(pods) - len(away), away))
            time.sleep(1)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    broken = [each for each in seen if each[1] < 5]
    assert seen and not broken, f"from {broken[:1]} to {broken[-1:]}"
