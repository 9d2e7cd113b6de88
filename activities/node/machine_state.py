"""Asking the provider about an unreachable node's machine, in the background, as it may hang."""

import asyncio
import time
from contextlib import suppress

from activities.runtime import ActivityLoop, VictimInput
from offramp.cluster.cluster import Cluster
from offramp.model.errors import RetryableError
from offramp.model.node import MachineState
from offramp.providers.provider import Action

_POLL_PROVIDER_SECONDS = 30
_PROVIDER_TIMEOUT_SECONDS = 20


class MachinePoller:
    def __init__(self, cluster: Cluster, params: VictimInput, loop: ActivityLoop) -> None:
        self._cluster, self._params, self._loop = cluster, params, loop
        self._machine_state: MachineState | None = None
        self._poll_again_at = 0.0

    @property
    def is_off(self) -> bool:
        return self._machine_state is not None and self._machine_state.is_down

    def last_answer(self) -> str:
        provider = self._params.victim.provider
        if not provider:
            return "there is no provider to ask about its machine"
        if time.monotonic() >= self._poll_again_at:
            self._poll_again_at = time.monotonic() + _POLL_PROVIDER_SECONDS
            self._loop.spawn_read(self._poll_provider(provider))
        self._loop.again_in(self._poll_again_at - time.monotonic())
        if self._machine_state is None:
            return f"provider {provider} has not yet said how its machine is"
        if self._machine_state is MachineState.UNKNOWN:
            return f"provider {provider} cannot say how its machine is"
        return f"provider {provider} reports it {self._machine_state}"

    async def _poll_provider(self, name: str) -> None:
        victim, reply = self._params.victim, None
        with suppress(RetryableError, TimeoutError):
            async with asyncio.timeout(_PROVIDER_TIMEOUT_SECONDS):
                provider = self._cluster.provider(name, self._params.operation_id)
                reply = await provider.poll(Action("destroy", victim.machine, victim.owner))
        self._machine_state = reply.state if reply else MachineState.UNKNOWN
