import os
import shutil
import signal
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import pytest

from offramp.lab.infrastructure import Shape
from offramp.lab.lab import Lab
from offramp.local.locks import is_held
from offramp.temporal.embedded import Embedded
from tests.harness import histories
from tests.harness.world import World

USUAL = {"workers": 0, "pod_seconds": 0.2, "heartbeat_seconds": 2, "audit": True}


class Labs:
    """One lab at a time, kept for as long as the tests want the same shape and leave it sound."""

    def __init__(self, folders):
        self._folders = folders
        self._stack = AsyncExitStack()
        self._world = None

    async def world(self, shape):
        if self._world is None or self._world.lab.shape != shape:
            await self.close()
            folder = self._folders.mktemp("lab")
            self._world = World(await self._stack.enter_async_context(Lab.running(folder, shape)))
        return self._world

    async def close(self):
        if self._world and self._world.worker:
            self._world.worker.kill()  # The lab ends only the workers that it started itself.
        await self._stack.aclose()
        if self._world:
            for data in self._world.lab.folder.glob("machines/*/etcd"):
                shutil.rmtree(data)
        self._world = None


@pytest.fixture(scope="session")
async def labs(tmp_path_factory):
    labs = Labs(tmp_path_factory)
    yield labs
    await labs.close()


@pytest.fixture
async def world(labs, request, monkeypatch, tmp_path):
    marker = request.node.get_closest_marker("lab")
    world = await labs.world(Shape(**USUAL | (marker.kwargs if marker else {})))
    for name, value in world.lab.exports().items():
        monkeypatch.setenv(name, value)
    sound, began = False, datetime.now(UTC)
    try:
        async with world.scene(tmp_path):
            yield world
            await histories.keep_all(world, request.node.name, began)
        sound = request.node.passed and not world.spoiled
    finally:
        if not sound:
            await labs.close()


@pytest.fixture
async def no_lab(labs):
    await labs.close()


def pytest_itemcollected(item):
    if not {"quick", "faults", "ui"} & {mark.name for mark in item.iter_markers()}:
        item.add_marker("everyday")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when != "teardown":
        item.passed = report.passed
    if report.failed and (world := getattr(item, "funcargs", {}).get("world")):
        report.sections.append(("worker log", world.worker_log()[-4000:]))
    return report


@pytest.fixture
async def embedded(world, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(world.folder / "state"))
    embedded = Embedded((await world.connections.cluster()).uid[:8])
    yield embedded
    if is_held(embedded.service_lock):
        os.kill(embedded.address.pid, signal.SIGKILL)
