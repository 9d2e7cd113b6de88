"""A single-replica server moves on real kubelets, and its Service always has a ready address."""

import json
import subprocess

import pytest

from tests.real.bed.processes import until
from tests.real.watching import objects, offramp

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]

READY = "{.endpoints[*].conditions.ready}{'\\n'}"


def test_a_surged_server_always_has_a_ready_address(bed, tmp_path):
    bed.kubectl("create", "deployment", "solo", "--image=localhost/bed/app:1", "--port=80")
    probe = {"exec": {"command": ["/bin/busybox", "true"]}, "initialDelaySeconds": 3}
    patch = {
        "spec": {"template": {"spec": {"containers": [{"name": "app", "readinessProbe": probe}]}}}
    }
    bed.kubectl("patch", "deployment", "solo", "--patch", json.dumps(patch))
    bed.kubectl("expose", "deployment", "solo")
    bed.kubectl("create", "poddisruptionbudget", "solo", "--selector=app=solo", "--min-available=1")
    bed.kubectl("rollout", "status", "deployment/solo")
    until("the first pod to go", lambda: len(objects(bed, "pods", "--selector=app=solo")) == 1)
    node = objects(bed, "pods", "--selector=app=solo")[0]["spec"]["nodeName"]

    slices = ("endpointslices", "--selector=kubernetes.io/service-name=solo")
    watch = [*bed.operator(), "kubectl", "get", *slices, "--watch", f"--output=jsonpath={READY}"]
    with subprocess.Popen(list(map(str, watch)), stdout=subprocess.PIPE, text=True) as watching:
        try:
            seen = [watching.stdout.readline()]
            with offramp(bed, tmp_path, "drain", node, "--surge", "--yes") as command:
                assert command.wait(300) == 0
        finally:
            watching.kill()
        seen += watching.stdout.readlines()
    print(seen)
    assert all("true" in line for line in seen) and "true true\n" in seen
    (pod,) = objects(bed, "pods", "--selector=app=solo")
    assert pod["spec"]["nodeName"] != node
