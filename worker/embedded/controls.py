"""Only the embedded Temporal's owner can steer an operation, with a signal or an update.

The service's ports sign what the owner sends, and a workflow signs what it sends to its children.
A workflow rejects the rest. A signature is in a header, so the UI still shows the payload.
"""

import hmac
import json
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    HandleSignalInput,
    HandleUpdateInput,
    Interceptor,
    SignalExternalWorkflowInput,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from offramp.temporal.operations import CHANGED

HEADER = "offramp-sender"
NOT_THE_OWNER = "it did not come from the user who owns this embedded Temporal"
# A signal can be on its way while its workflow continues as new.
_IN_FLIGHT_SECONDS = 30
_JSON = DataConverter.default.payload_converter


@dataclass(frozen=True)
class Signer:
    key: bytes = field(repr=False)

    def sign(self, workflow_id: str, name: str, payloads: Sequence[Payload]) -> Payload:
        values: list[Any] = []
        with suppress(KeyError, RuntimeError):  # A payload that is not JSON is rejected anyway.
            values = _JSON.from_payloads(payloads)
        # A replay does not compare headers, so a workflow may use the real time here too.
        sent = [time.time(), secrets.token_hex(8)]
        return _JSON.to_payloads([[*sent, self._mac(workflow_id, name, values, sent)]])[0]

    def verify(
        self, workflow_id: str, name: str, values: Sequence[Any], header: Payload | None
    ) -> tuple[float, str] | None:
        """Returns when it was sent and its unique ID, or None if it is not the owner's."""
        with suppress(ValueError, TypeError, RecursionError):
            sent_at, unique, mac = json.loads(header.data if header else b"")
            if hmac.compare_digest(mac, self._mac(workflow_id, name, values, [sent_at, unique])):
                return sent_at, unique
        return None

    def _mac(self, *parts: object) -> str:
        text = json.dumps(parts, sort_keys=True, default=repr)
        return hmac.digest(self.key, text.encode(), "sha256").hex()


class OwnerInterceptor(Interceptor):
    def __init__(self, signer: Signer, since: float) -> None:
        """Earlier releases signed nothing, so what a run accepted before `since` stands."""
        self._signer = signer
        self._since = since

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        class Inbound(_Verifying):
            signer, since = self._signer, self._since

        return Inbound


class _Verifying(WorkflowInboundInterceptor):
    signer: Signer
    since: float

    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        self._seen: set[str] = set()
        super().init(_Signing(outbound, self.signer))

    async def handle_signal(self, input: HandleSignalInput) -> None:
        is_control = input.signal != CHANGED and workflow.get_signal_handler(input.signal)
        if not is_control or self._accepts(input.signal, input.args, input.headers):
            await super().handle_signal(input)

    async def handle_update_handler(self, input: HandleUpdateInput) -> Any:
        if not self._accepts(input.update, input.args, input.headers):
            raise ApplicationError(NOT_THE_OWNER, type="Refused")
        return await super().handle_update_handler(input)

    def _accepts(self, name: str, values: Sequence[Any], headers: Mapping[str, Payload]) -> bool:
        if workflow.time() < self.since:
            return True
        info = workflow.info()
        began = info.workflow_start_time.timestamp()
        earliest = began - _IN_FLIGHT_SECONDS * bool(info.continued_run_id)
        sent = self.signer.verify(info.workflow_id, name, values, headers.get(HEADER))
        # Whoever can read a history could send one of its signals again, or to a later run.
        if sent and sent[0] >= earliest and sent[1] not in self._seen:
            self._seen.add(sent[1])
            return True
        workflow.instance().reject(name, NOT_THE_OWNER)
        return False


class _Signing(WorkflowOutboundInterceptor):
    def __init__(self, next: WorkflowOutboundInterceptor, signer: Signer) -> None:
        super().__init__(next)
        self._signer = signer

    async def signal_external_workflow(self, input: SignalExternalWorkflowInput) -> None:
        payloads = workflow.payload_converter().to_payloads(input.args)
        header = self._signer.sign(input.workflow_id, input.signal, payloads)
        input.headers = {**input.headers, HEADER: header}
        await super().signal_external_workflow(input)
