"""Waiting for the volumes of evicted pods to detach."""

from activities.node.claim import read_victim_node, require_claim
from activities.node.cordon import cordon
from activities.node.drain import DETACH_VOLUMES, DrainResult, DrainStepInput, watch_owner_settings
from activities.node.fencing import fence_if_off
from activities.runtime import After
from activities.runtime.definition import define_activity
from activities.runtime.loop import ActivityLoop
from offramp.cluster.cluster import Cluster
from offramp.kube.pods import pods_on
from offramp.kube.volumes import ALL_ATTACHMENTS, read_volumes
from offramp.model.blocker import Blocker
from offramp.rules.drain.pods import DrainContext, PodAction, classify
from offramp.rules.drain.volumes import still_attached


@define_activity(DETACH_VOLUMES, waits_long=True, after=After.PERMISSION)
async def detach_volumes(
    cluster: Cluster, params: DrainStepInput, loop: ActivityLoop
) -> DrainResult:
    victim = params.victim
    owner_settings = await watch_owner_settings(cluster, params, loop)
    if owner_settings.inherited != params.inherited:
        return DrainResult(inherited=owner_settings.inherited)
    if owner_settings.no_volumes:
        return DrainResult(done=True)
    node = await read_victim_node(cluster, victim)
    all_attachments = await loop.watch(ALL_ATTACHMENTS, lambda each: each.node == victim.name)
    attachments = [each for each in all_attachments if each.node == victim.name]
    devices = node.volumes if node else ()
    if not devices and not any(attachment.attached for attachment in attachments):
        return DrainResult(done=True)
    if node and not node.cordoned and not owner_settings.no_drain:
        await cordon(cluster, params, await require_claim(cluster, params), node, loop)
    await loop.watch_node(victim.name)
    pods = await loop.watch(pods_on(victim.name))
    context = DrainContext(
        cluster.kube.now(),
        recreated_at=params.recreated_at,
        rules=owner_settings.rules,
        namespaces=owner_settings.namespaces,
    )
    staying = [p for p in pods if classify(p, context).action is PodAction.SKIP and not p.finished]
    claims = [claim for pod in staying for claim in pod.claims]
    volumes = await read_volumes(cluster.kube, [a.volume for a in attachments], claims)
    inline = [each for pod in staying for each in pod.device_ids]
    attached = still_attached(devices, attachments, volumes, claims, inline)
    blockers = [
        Blocker(
            kind="volume",
            name=name,
            message=f"volume {name} is still attached, and could be destroyed with the machine",
            remedy=f"Check its CSI driver, or: offramp set {victim.target} --volume-timeout 1s",
        )
        for name in attached[:10]
    ]
    blockers += await fence_if_off(cluster, params, node, loop) if attached else []
    return DrainResult(done=not attached, blockers=blockers)
