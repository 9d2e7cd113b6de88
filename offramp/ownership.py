"""Whether the run that owns an operation is still alive, when it is on another Temporal server.

Two operators who each use an embedded Temporal share nothing but the cluster. So the question
goes through the cluster too: the asker writes an inquiry to a Lease, and the Offramp service
whose Temporal knows the run writes the answer. Nothing is written while nobody asks.
"""

import asyncio
from contextlib import suppress

from temporalio.client import Client

from offramp.cluster.cluster import Cluster
from offramp.host.processes import whoami
from offramp.kube.records import GROUP_RECORDS, INQUIRIES
from offramp.model.claim import Inquiry
from offramp.model.errors import Refused
from offramp.model.names import Target
from offramp.temporal.operations import describe, is_open

ANSWER_SECONDS = 15
_POLL_SECONDS = 0.1


async def refuse_if_owned(
    cluster: Cluster, client: Client, target: str, run: str, by: str = ""
) -> None:
    """Returns if `run` is on this Temporal server, has closed, or has no service to speak for it.

    In the last case the run may come back. It then finds that it has lost its claim, and stops.
    """
    workflow_id = Target.parse(target).workflow_id(cluster.name)
    if not run or await is_open(client, workflow_id, run) is not None:
        return
    if (answer := await _ask(cluster, Inquiry(target=target, run=run))) and answer.is_open:
        started = f", started by {by}" if by else ""
        raise Refused(
            f"{target} has an operation on another Temporal server{started}: {answer.where}",
            "Follow, steer or abort it from there.",
        )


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
    workflow_id = target.workflow_id(cluster.name)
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
