"""A grant: a user's own word in the cluster that one start or one control is theirs."""

import hashlib
import json
from datetime import datetime

from pydantic import Field

from offramp.model.base import Json, Model, Request
from offramp.model.batch import BatchRequest
from offramp.model.controls import (
    Approve,
    Control,
    ForcePods,
    Release,
    Return,
    SetMaxUnavailable,
    SetTimeouts,
    Skip,
)
from offramp.model.fleet import Turn
from offramp.model.kinds import FLEET
from offramp.model.limits import Limits, OnDrainTimeout
from offramp.model.maintenance import MaintenanceRequest
from offramp.model.node import NodeRequest
from offramp.model.rollout import AdditionRequest

START = "start"
NEED_NO_GRANT = ("pause", "abort")
FROM_PARENT = "parent"
"""A request has this as its grant if records in the cluster show that it is wanted."""
FORCE, SKIP_PROOF = "force the drain", "return without proof"


class GrantSpec(Model):
    operation: str
    run: str = ""
    """If set, the ID of the operation's first run."""
    control: str
    what: str
    by: str
    digest: str
    """A hash of the whole request or control, so that nothing in it can be changed."""
    allows: list[str] = Field(default_factory=list)
    """The overrides that an activity may then carry out."""


class GrantStatus(Model):
    used_by: dict[str, str] = Field(default_factory=dict)
    """For each run that has used the grant, the ID of that one use."""
    used_at: datetime | None = None


def content_digest(control: str, content: Json) -> str:
    return hashlib.sha256(json.dumps([control, content], sort_keys=True).encode()).hexdigest()


def releasing(name: str) -> str:
    return f"release {name}"


def forcing(pod: str) -> str:
    return f"force {pod}"


def skipping(node: str) -> str:
    return f"skip {node}"


def approving(control: Approve) -> str:
    return f"approve {control.plan or 'what is shown'} as {control.by}"


def taking_out(amount: int | str) -> str:
    return f"take {amount} out at once"


def for_start(request: Request) -> GrantSpec:
    allows = []
    if isinstance(request, NodeRequest | BatchRequest | AdditionRequest):
        allows = list(map(releasing, request.waived))
    if isinstance(request, NodeRequest | BatchRequest):
        allows = _allowed_by(request.limits) + allows
    if isinstance(request, BatchRequest):
        allows.append(taking_out(request.max_unavailable))
    if isinstance(request, MaintenanceRequest) and request.returned and request.returned.force:
        allows.append(SKIP_PROOF)
    return GrantSpec(
        operation=request.workflow_id,
        control=START,
        what=request.summary,
        by=request.requester,
        digest=content_digest(START, request.content()),
        allows=allows,
    )


def for_turn(turn: Turn, summary: str) -> GrantSpec:
    allows = list(map(releasing, turn.work.waived))
    if given := turn.work.maintenance:
        allows += [*_allowed_by(given), taking_out(given.max_unavailable or 1)]
    return GrantSpec(
        operation=FLEET.workflow_id("", turn.fleet),
        control=START,
        what=summary,
        by=turn.work.by,
        digest=content_digest(START, turn_content(turn)),
        allows=allows,
    )


def turn_content(turn: Turn) -> Json:
    return turn.model_dump(mode="json", exclude_defaults=True)


def for_control(workflow_id: str, run: str, name: str, control: Control) -> GrantSpec:
    allows = []
    match control:
        case SetTimeouts():
            ends_hold = control.changes().get("on_drain_timeout", True) is None
            allows = [FORCE] if ends_hold else _allowed_by(control)
        case ForcePods():
            allows = list(map(forcing, control.pods))
        case Release():
            allows = [releasing(control.hook)]
        case Return(force=True):
            allows = [SKIP_PROOF]
        case Approve():
            allows = [approving(control)]
        case Skip():
            allows = [skipping(control.node)]
        case SetMaxUnavailable():
            allows = [taking_out(control.max_unavailable)]
    return GrantSpec(
        operation=workflow_id,
        run=run,
        control=name,
        what=control.describe(name),
        by=control.by or "",
        digest=content_digest(name, control.payload()),
        allows=allows,
    )


def _allowed_by(limits: Limits) -> list[str]:
    is_given = limits.drain_timeout or limits.on_drain_timeout
    return [FORCE] if is_given and limits.on_drain_timeout is not OnDrainTimeout.HOLD else []
