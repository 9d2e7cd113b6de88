"""A real control-plane machine that is switched off is replaced, with no person involved."""

import pytest

from tests.real.bed.processes import until
from tests.real.test_spares import group, with_spare
from tests.real.test_upgrade import configure
from tests.real.watching import node_info, objects, offramp

pytestmark = [pytest.mark.real, pytest.mark.timeout(2400)]


def test_a_control_plane_that_is_switched_off_is_replaced_by_a_spare(bed, tmp_path):
    (survivor, dead, _), (spare, provider) = bed.control_plane(), with_spare(bed)
    # This stands in for asking a management controller.
    state = f'[ "$OFFRAMP_NODE" = {dead.name} ] && echo off || echo running'
    status = ["sh", "-c", f'printf \'{{"state": "%s"}}\' $({state})']
    configure(tmp_path, provider | {"status": status})
    dead.power_off()

    def is_noticed():
        (node,) = objects(bed, "nodes", f"--field-selector=metadata.name={dead.name}")
        return ("Ready", "Unknown") in [
            (c["type"], c["status"]) for c in node["status"]["conditions"]
        ]

    until("Kubernetes to notice", is_noticed, 180)
    file = group(
        tmp_path,
        selector={"matchLabels": {"node-role.kubernetes.io/control-plane": ""}},
        replicas=3,
        repair={"after": "10s", "steps": ["Replace"]},
    )
    with offramp(bed, tmp_path, "rollout", "--file", file, "--yes") as command:
        assert command.wait(1200) == 0

    members = spare.etcdctl("member", "list")["members"]
    names = {each["name"] for each in members if not each.get("isLearner")}
    assert len(names) == 3 and survivor.name in names and dead.name not in names
    assert names == {name for name in node_info(bed, "bootID") if not name.startswith("w")}
