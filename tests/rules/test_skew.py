import pytest

from offramp.model.kubernetes import Role, StaticPod
from offramp.model.version import Version
from offramp.rules.group.version_skew import (
    api_server_versions,
    why_version_is_unsafe,
    why_workers_wait,
)
from tests.rules.clusters import stacked


def versions(text):
    return [Version.read(word) for word in text.split()]


@pytest.mark.parametrize(
    ("wanted", "servers", "kubelets", "why"),
    [
        ("1.34.0", "1.33.5", "1.31.0 1.33.5", None),
        ("1.33.6", "1.33.5", "", None),
        ("1.33.5", "1.33.5 1.34.0", "", None),
        (
            "1.35.0",
            "1.33.5 1.34.0",
            "",
            "v1.35.0 skips a minor version: v1.33.5 runs, so go to 1.34 first",
        ),
        ("1.33.4", "1.33.5", "", "v1.33.4 would downgrade the control plane from v1.33.5"),
        ("2.0.0", "1.33.5", "", "v2.0.0 is another major version than the running v1.33.5"),
        (
            "1.34.0",
            "1.33.5",
            "1.30.9",
            "a v1.30.9 kubelet would be too old for v1.34.0; upgrade it first",
        ),
        (
            "1.27.0",
            "1.26.0",
            "1.24.0",
            "a v1.24.0 kubelet would be too old for v1.27.0; upgrade it first",
        ),
        (
            "1.33.5",
            "1.33.5 1.34.0",
            "1.34.0",
            "a v1.34.0 kubelet would be newer than a v1.33.5 API server",
        ),
    ],
)
def test_a_control_plane_moves_one_minor_version_and_strands_no_kubelet(
    wanted, servers, kubelets, why
):
    running = versions(servers), versions(kubelets)
    assert why_version_is_unsafe(Role.CONTROL_PLANE, Version.read(wanted), *running) == why


@pytest.mark.parametrize(
    ("wanted", "unsafe", "waits"),
    [
        ("1.31.0", None, None),
        ("1.33.9", None, None),
        ("1.30.0", "a v1.30.0 kubelet is too old for the v1.34.0 API server", None),
        ("1.34.0", None, "a v1.34.0 kubelet may not be newer than the v1.33.5 API server"),
    ],
)
def test_workers_are_refused_if_too_old_and_wait_if_too_new(wanted, unsafe, waits):
    wanted, servers = Version.read(wanted), versions("1.33.5 1.34.0")
    assert why_version_is_unsafe(Role.WORKER, wanted, servers, []) == unsafe
    assert why_workers_wait(wanted, servers) == waits


@pytest.mark.parametrize(
    ("image", "running"),
    [
        ("registry.example:5000/kube-apiserver:v1.34.1", "1.34.1"),
        ("kube-apiserver:v1.34.1@sha256:0a1b", "1.34.1"),
        ("kube-apiserver@sha256:0a1b", "1.33.5"),
    ],
)
def test_the_running_version_comes_from_images_else_from_kubelets(image, running):
    pod = StaticPod("kube-apiserver", "api", "cp-1", True, image=image)
    assert api_server_versions(stacked(static_pods=[pod])) == set(versions(running))
