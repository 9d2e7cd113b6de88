"""Keeps the host's other users from acting through the embedded Temporal, which has no login.

There are two checks. Both rely on files that only this user can read.
- An activity runs only for a workflow that one of this user's commands started (and wrote a grant
  for), or for its children. So nobody else can create an operation by a start, replay or reset.
- Our worker signs its payloads, and verifies the inputs and results of activities and the input of
  children and continued runs. So a rogue worker that takes a task of a granted workflow cannot
  direct it at another machine. Payloads stay readable in the UI.
"""

import asyncio
import dataclasses
import hmac
import json
from collections.abc import Sequence
from typing import Any

from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    ActivitySerializationContext,
    PayloadCodec,
    SerializationContext,
    WithSerializationContext,
    WorkflowSerializationContext,
)
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from offramp.model.status import State
from offramp.temporal.embedded import Embedded
from offramp.temporal.operations import describe, request_of

_SIGNATURE = "offramp-signature"
_GRANT_CHECKS = 50  # A command can grant a run only after starting it, so we check repeatedly.


@dataclasses.dataclass(frozen=True)
class SigningCodec(PayloadCodec, WithSerializationContext):
    key: bytes = dataclasses.field(repr=False)
    scope: str = ""
    strict: bool = False
    """Only activities require a signature, since signals sent from the UI have none."""

    def with_context(self, context: SerializationContext) -> "SigningCodec":
        if isinstance(context, ActivitySerializationContext):
            scope = f"{context.workflow_id} {context.activity_type}"
            return SigningCodec(self.key, scope, strict=True)
        if isinstance(context, WorkflowSerializationContext):
            return SigningCodec(self.key, context.workflow_id)
        return SigningCodec(self.key)

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [
            Payload(metadata={**p.metadata, _SIGNATURE: self._sign(p)}, data=p.data)
            for p in payloads
        ]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        if self.strict and not all(map(self.signed, payloads)):
            raise ValueError("this payload was not written by this user's worker")
        return list(payloads)

    def signed(self, payload: Payload) -> bool:
        return hmac.compare_digest(payload.metadata.get(_SIGNATURE, b""), self._sign(payload))

    def _sign(self, payload: Payload) -> bytes:
        return hmac.digest(self.key, f"{self.scope}\0".encode() + payload.data, "sha256")


class GrantInterceptor(Interceptor):
    def __init__(self, embedded: Embedded, codec: SigningCodec) -> None:
        self._embedded = embedded
        self._key = codec.key

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        granted = self._granted

        class Inbound(ActivityInboundInterceptor):
            async def execute_activity(self, input: ExecuteActivityInput) -> Any:
                info = activity.info()
                for _ in range(_GRANT_CHECKS):
                    if await granted(info.workflow_id or "", info.workflow_run_id):
                        return await self.next.execute_activity(input)
                    activity.heartbeat()
                    await asyncio.sleep(0.1)
                raise ApplicationError(
                    "the embedded Temporal runs only what its owner's offramp command started",
                    type=State.REFUSED,
                    non_retryable=True,
                )

        return Inbound(next)

    async def _granted(self, workflow_id: str, run_id: str | None) -> bool:
        client = activity.client()
        if not workflow_id or (run := await describe(client, workflow_id, run_id)) is None:
            return False
        first, codec = run.raw_info.first_run_id, SigningCodec(self._key, workflow_id)
        if not self._embedded.is_granted(workflow_id, first):
            if not (run.parent_id and await self._granted(run.parent_id, run.parent_run_id)):
                return False
            request = await request_of(client, workflow_id, first)
            if not codec.signed(request):
                return False
            # The signed input names the parent's run, so an old child cannot be started again.
            if json.loads(request.data).get("parentRun") != run.parent_run_id:
                return False
            if (inherited := self._embedded.config_of(run.parent_id)) is None:
                return False
            self._embedded.grant(workflow_id, first, inherited)  # It may outlive its parent.
        if run.run_id == first:
            return True
        request = await request_of(client, workflow_id, run.run_id)
        if codec.signed(request):  # It has continued as new.
            return bool(json.loads(request.data).get("parentRun") == first)
        return request == await request_of(client, workflow_id, first)  # It was reset.
