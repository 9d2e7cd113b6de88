"""What to do next about a NodeRequest, and what its conditions say."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from offramp.model.claim import Claim
from offramp.model.config import Config
from offramp.model.group import Condition
from offramp.model.kubernetes import Node
from offramp.model.maintenance import DRAIN, REMOVE
from offramp.model.node import Step
from offramp.model.node_request import ADMITTED, DRAINED, SUCCEEDED, RequestObject
from offramp.model.provider import REBOOT
from offramp.model.status import State, Status
from offramp.model.wording import join_some
from offramp.rules.display import describe_step, is_progress
from offramp.rules.group.children import Run
from offramp.rules.node.availability import describe_claim
from offramp.rules.objects.allowed import why_action_is_not_allowed
from offramp.rules.objects.conditions import new_condition, with_transition_times

REQUEST_ACTIONS = (DRAIN, REBOOT, REMOVE)
STARTS_WITHIN = timedelta(seconds=30)


class Move(Enum):
    NOTHING = auto()
    START = auto()
    ABORT = auto()
    RETURN = auto()
    LET_GO = auto()


@dataclass(frozen=True)
class RequestState:
    request: RequestObject
    others: Sequence[RequestObject]
    """The other requests that are not finished."""
    node: Node | None
    claim: Claim | None
    own: Run | None
    """The request's own run, or the drain of another request that it shares."""
    is_taken: bool = False
    """True if another operation on the node is open."""
    latest_run: str = ""


@dataclass(frozen=True)
class RequestVerdict:
    move: Move
    reason: str
    message: str
    succeeded: bool | None = None


def decide_request(state: RequestState, config: Config, now: datetime) -> RequestVerdict:
    request, own, claim = state.request, state.own, state.claim
    name, status, is_drain = request.spec.node, request.status, request.spec.action == DRAIN
    if own:
        return _while_it_runs(state, own.status) if own.open else _ending(request, own.status)
    if status.started_at and not status.run_id and now - status.started_at < STARTS_WITHIN:
        return RequestVerdict(Move.NOTHING, "Starting", "its operation is starting")
    # Temporal has lost its run, or it may have run and ended while no controller was looking.
    is_claimed = claim is not None and claim.request_uid == request.uid
    if (
        status.run_id
        or is_claimed
        or (status.started_at and state.latest_run != status.earlier_run)
    ):
        if (
            claim
            and claim.run
            and (is_claimed or claim.run == status.run_id)
            and not state.is_taken
        ):
            move = (
                Move.RETURN
                if is_drain and request.deleting and not _is_shared(state)
                else Move.START
            )
            return RequestVerdict(move, "Starting", "its operation was lost, and is taken up again")
        if (
            is_drain
            and any(each.spec.node == name and each.status.started_at for each in state.others)
            and claim
            and claim.request_uid
        ):
            return RequestVerdict(
                Move.NOTHING, "Starting", "its operation was lost, and is taken up again"
            )
        return RequestVerdict(
            Move.LET_GO, "Lost", "Temporal has lost its operation, so its result is unknown", False
        )
    if request.deleting:
        return RequestVerdict(Move.LET_GO, "Withdrawn", "it was deleted before it began", False)
    if why := why_action_is_not_allowed(request.spec.action, REQUEST_ACTIONS, config):
        return RequestVerdict(Move.LET_GO, "NotAllowed", why, False)
    if state.node is None or status.node_uid not in ("", state.node.uid):
        why = "has been replaced" if state.node else "does not exist"
        return RequestVerdict(Move.LET_GO, "NodeNotFound", f"the Node {name} {why}", False)
    if claim or state.is_taken:
        why = describe_claim(claim) if claim else "another operation is open"
        remedy = f". To put it back: offramp return {name}" if claim and not claim.run else ""
        return RequestVerdict(Move.NOTHING, "NodeTaken", f"{name} is taken: {why}{remedy}")
    if (
        len(ahead := [each.name for each in state.others if _is_ahead(each, request)])
        >= config.objects.requests_at_once
    ):
        return RequestVerdict(
            Move.NOTHING, "Queued", f"these requests go first: {join_some(ahead)}"
        )
    return RequestVerdict(Move.START, "Starting", "its operation is starting")


def _is_ahead(other: RequestObject, request: RequestObject) -> bool:
    """One that cannot start holds up no other, and neither does a node that is drained."""
    if other.status.started_at:
        return not (other.spec.action == DRAIN and other.condition(DRAINED) == "True")
    reasons = {each.reason for each in other.status.conditions if each.type == ADMITTED}
    is_older = (other.created, other.name) < (request.created, request.name)
    return is_older and not other.deleting and reasons.isdisjoint({"NodeTaken", "Refused"})


def _is_shared(state: RequestState) -> bool:
    run = state.own.first if state.own else state.request.status.run_id
    return bool(run) and any(o.status.run_id == run and not o.deleting for o in state.others)


def _while_it_runs(state: RequestState, status: Status) -> RequestVerdict:
    waits = [f"{b.message}. {b.remedy}".strip() for b in status.blockers if not is_progress(b)]
    reason, message = "Waiting" if waits else "Running", next(iter(waits), describe_step(status))
    if status.is_out_of_service:
        reason, message = "Held", f"{status.target} is drained, until this request is deleted"
    if not state.request.deleting:
        return RequestVerdict(Move.NOTHING, reason, message)
    if state.request.spec.action != DRAIN:  # Once the host may have been touched, it finishes.
        return RequestVerdict(Move.ABORT if status.reversible else Move.NOTHING, reason, message)
    if _is_shared(state):
        return RequestVerdict(
            Move.LET_GO, "Withdrawn", "another request still holds the node", True
        )
    is_out = status.reversible or status.step == Step.OUT_OF_SERVICE
    return RequestVerdict(Move.RETURN if is_out else Move.NOTHING, reason, message)


def _ending(request: RequestObject, status: Status) -> RequestVerdict:
    if request.spec.action == DRAIN and not request.deleting and status.state is State.SUCCEEDED:
        return RequestVerdict(
            Move.LET_GO, "Returned", f"somebody has put {status.target} back", False
        )
    return RequestVerdict(
        Move.LET_GO, status.state.capitalize(), status.message, status.state is State.SUCCEEDED
    )


def request_conditions(
    state: RequestState, verdict: RequestVerdict, now: datetime
) -> list[Condition]:
    request, own, claim = state.request, state.own, state.claim
    is_ours = bool(own and claim and claim.run == own.first)
    is_admitted = is_ours or request.condition(ADMITTED) == "True" or bool(verdict.succeeded)
    is_drained = bool(
        own and own.open and is_ours and claim and claim.drained and claim.cordoned_at
    )
    if claim and claim.maintenance and claim.maintenance.uncordoned_at:
        is_drained = False
    if own and request.spec.action == DRAIN:  # Only now may the requester touch the host.
        is_drained = own.open and own.status.is_out_of_service
    conditions = [
        (
            ADMITTED,
            is_admitted,
            *(("Admitted", "") if is_admitted else (verdict.reason, verdict.message)),
        ),
        (DRAINED, is_drained, "Drained" if is_drained else verdict.reason, ""),
        (SUCCEEDED, verdict.succeeded, verdict.reason, verdict.message),
    ]
    new = [new_condition(*each, request.generation, now) for each in conditions]
    return with_transition_times(new, request.status.conditions)
