"""Running Offramp on the bed, and watching what it must keep meanwhile."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from datetime import datetime

from tests.real.bed.processes import BedError


def objects(bed, *what):
    return json.loads(bed.kubectl("get", *what, "--output=json"))["items"]


def is_ready(pod):
    conditions = {(c["type"], c["status"]) for c in pod["status"].get("conditions", ())}
    return ("Ready", "True") in conditions and "deletionTimestamp" not in pod["metadata"]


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
def _always(faults):
    """Calls `faults` every second at which the API answers, and fails if it ever finds any."""
    seen, stop = [], threading.Event()

    def watch():
        while not stop.is_set():
            with suppress(BedError):
                seen.append((time.strftime("%X"), faults()))
            time.sleep(1)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    broken = [each for each in seen if each[1]]
    assert seen and not broken, f"from {broken[:1]} to {broken[-1:]}"


def budget_is_kept(bed):
    """The budget of workload.yaml lets one of six pods be away."""

    def faults():
        pods = objects(bed, "pods", "--selector=app=web")
        away = [(p["spec"].get("nodeName"), p["status"]) for p in pods if not is_ready(p)]
        ready = len(pods) - len(away)
        return {"ready": ready, "away": away} if ready < 5 else None

    return _always(faults)


def workers_reach_the_api(bed):
    """Checks Leases, since a Node stays Ready while the controller manager is cut off too."""

    def faults():
        now = time.time()
        leases = objects(bed, "leases", "w-1", "w-2", "--namespace=kube-node-lease")
        return [
            f"the Lease of {spec['holderIdentity']} has expired"
            for spec in (lease["spec"] for lease in leases)
            if now - datetime.fromisoformat(spec["renewTime"]).timestamp()
            > spec["leaseDurationSeconds"]
        ]

    return _always(faults)
