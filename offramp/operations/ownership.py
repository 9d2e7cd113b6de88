"""Whether the run that owns an operation is still alive, when it is on another Temporal server.

Two operators who each use an embedded Temporal share nothing but the cluster. So the question
goes through the cluster too: the asker writes an inquiry to a Lease, and the Offramp service
whose Temporal knows the run writes the answer. Nothing is written while nobody asks.
"""

import asyncio
from contextlib import suppress

from temporalio.client import Client

from offramp.cluster.cluster import Cluster
from offramp.kube.errors import ApiError
from offramp.kube.records import BATCH_RECORDS, GROUP_RECORDS, INQUIRIES, NODE_CLAIMS
from offramp.local.processes import whoami
from offramp.model.claim import Holder, Inquiry
from offramp.model.errors import Refused
from offramp.model.kinds import BATCH, ROLLOUT, Kind, WorkflowId
from offramp.model.names import Target
from offramp.temporal.operations import describe, is_open

ANSWER_SECONDS = 15
_POLL_SECONDS = 0.1


async def refuse_if_owned(
    cluster: Cluster, client: Client, workflow_id: str, run: str, by: str = ""
) -> None:
    """Returns if `run` is on this Temporal server, has closed, or has no service to speak for it.

    In the last case the run may come back. It then finds that it has lost its claim, and stops.
    """
    if not run or await is_open(client, workflow_id, run) is not None:
        return
    target = WorkflowId.parse(workflow_id).target
    inquiry = Inquiry(target=target, run=run, workflow_id=workflow_id)
    if (answer := await _ask(cluster, inquiry)) and answer.is_open:
        started = f", started by {by}" if by else ""
        raise Refused(
            f"{target} has an operation on another Temporal server{started}: {answer.where}",
            "Follow, steer or abort it from there.",
        )


async def abandoned_run(cluster: Cluster, client: Client, target: Target, kind: Kind) -> str | None:
    """Returns the closed run that began this. Refuses if it is open on another server."""
    kube, run, by = cluster.kube, "", ""
    name = target.name if kind.target_prefix else str(target)
    workflow_id = kind.workflow_id(cluster.name, name)
    try:
        if kind is ROLLOUT and (group := await GROUP_RECORDS.read(kube, name)):
            run = group.value.run
        elif kind is BATCH and (batch := await BATCH_RECORDS.read(kube, name)):
            run, by = batch.value.run, batch.value.spec.by
        elif not kind.target_prefix and (claim := await NODE_CLAIMS.read(kube, name)):
            run, by = claim.value.run if claim.value.purpose == kind.name else "", claim.value.by
        if not run or await is_open(client, workflow_id, run):
            return None
        await refuse_if_owned(cluster, client, workflow_id, run, by)
    except ApiError as error:
        if error.status != 403:
            raise
        return None  # The service has the rights to ask, and does.
    return run


async def free_locks(cluster: Cluster, client: Client | None) -> list[Holder]:
    """`client` is None if no operation can be running on this Temporal server."""
    freed = []
    for lock in (cluster.membership_lock, cluster.control_plane_lock):
        if (held := await lock.read()) is None:
            continue
        holder = held.value
        what = f"the {WorkflowId.parse(holder.workflow_id).kind.name} of {holder.target}"
        if client and await is_open(client, holder.workflow_id, holder.run):
            raise Refused(
                f"{what} holds the {lock.name} lock and is running",
                f"Let it finish, or: offramp abort {holder.target}",
            )
        while not await lock.clear(held):
            await asyncio.sleep(0.5)
            if (now := await lock.read()) is None:
                break
            if now.revision != held.revision:
                raise Refused(
                    f"{what} is still renewing the {lock.name} lock",
                    f"Stop it first, on the Temporal at {now.value.server}.",
                )
        freed.append(holder)
    return freed


async def _ask(cluster: Cluster, inquiry: Inquiry) -> Inquiry | None:
    kube, key = cluster.kube, inquiry.run
    await INQUIRIES.update(kube, key, lambda _: inquiry)
    stored = None
    with suppress(TimeoutError):
        async with asyncio.timeout(ANSWER_SECONDS):
            while stored is None or stored.value.is_open is None:
                await asyncio.sleep(_POLL_SECONDS)
                if (stored := await INQUIRIES.read(kube, key)) is None:
                    # Another asker has taken the answer away.
                    await INQUIRIES.write(kube, key, inquiry, None)
    # If the API was what did not answer, this raises, and the silence counts for nothing.
    if last := await INQUIRIES.read(kube, key):
        await INQUIRIES.delete(kube, key, last)
    answers = [each.value for each in (stored, last) if each and each.value.is_open is not None]
    return answers[0] if answers else None


async def answer_for(cluster: Cluster, client: Client, inquiry: Inquiry) -> Inquiry | None:
    """Returns None if this Temporal server does not know the run."""
    target = Target.parse(inquiry.target)
    kind, _, name = WorkflowId.parse(inquiry.workflow_id)
    workflow_id = kind.workflow_id(cluster.name, name)  # The asker may call the cluster otherwise.
    if (alive := await is_open(client, workflow_id, inquiry.run)) is None:
        return None
    if not alive and target.kind == "group":
        # A rollout's removals and additions outlive it.
        stored = await GROUP_RECORDS.read(cluster.kube, target.name)
        ids = stored.value.children() if stored else {}
        children = [await describe(client, each) for each in ids]
        alive = any(child and child.close_time is None for child in children)
    address = client.service_client.config.target_host
    where = f"{workflow_id} at {address}, served by {whoami()}"
    return inquiry.but(is_open=alive, where=where)
