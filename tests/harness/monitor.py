"""A gate that a test opens and closes. It answers as Prometheus does."""

from aiohttp import web

from tests.harness.gateways import serving
from tests.harness.waiting import eventually


class Monitor:
    def __init__(self):
        self.is_open, self.warnings, self.reads = False, [], 0

    @classmethod
    async def start(cls, world):
        monitor = cls()
        url = await world.stack.enter_async_context(serving(monitor._answer))
        monitor.gate = {"name": "calm", "prometheus": {"url": url, "query": "ALERTS"}}
        return monitor

    async def _answer(self, _):
        self.reads += 1
        firing = [{"metric": {"alertname": "Storm"}, "value": [0, "1"]}] * (not self.is_open)
        data = {"resultType": "vector", "result": firing}
        return web.json_response({"status": "success", "data": data, "warnings": self.warnings})

    async def is_read_again(self):
        """Returns once a whole check has begun and ended."""
        before = self.reads
        await eventually(lambda: self.reads >= before + 2)
