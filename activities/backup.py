"""Taking a backup of etcd. Only its name and its size ever reach the workflow."""

from activities.node.admission import require_same_service
from activities.runtime import ActivityInput, ActivityLoop, define_activity
from activities.runtime.definition import CONTEXT
from activities.runtime.messages import StartResult
from activities.runtime.starts import require_start
from offramp.backups.places import BackupError
from offramp.cluster.backup_plan import why_place_is_not_allowed
from offramp.cluster.backups import take_backup
from offramp.cluster.cluster import Cluster
from offramp.etcd.errors import EtcdError
from offramp.hosts.script import HostError
from offramp.kube.events import publish_event
from offramp.kube.resources import SYSTEM
from offramp.model.backup import BackupRequest
from offramp.model.node import Expected
from offramp.model.status import InvolvedObject


class BackUpInput(ActivityInput):
    request: BackupRequest


class BackUpResult(StartResult):
    path: str = ""
    failure: str = ""


@define_activity("back-up", waits_long=True)
async def back_up(cluster: Cluster, params: BackUpInput, loop: ActivityLoop) -> BackUpResult:
    request = params.request
    await require_same_service(cluster, Expected(cluster_uid=request.cluster_uid or None), ())
    is_verified = await require_start(cluster, request, params.envelope.run)
    if refusal := why_place_is_not_allowed(request.to, cluster.config, CONTEXT.get().is_shared):
        raise refusal
    result, kube = BackUpResult(done=True, is_verified=is_verified), cluster.kube
    subject = InvolvedObject(kind="Namespace", name=SYSTEM, uid=cluster.uid)
    try:
        taken = await take_backup(cluster, request.to)
    except (BackupError, EtcdError, HostError) as error:
        await publish_event(kube, subject, "BackupFailed", error.cause, warning=True)
        return result.but(failure=str(error))
    await publish_event(kube, subject, "Backup", taken.notes[0], warning=False)
    return result.but(path=taken.info.path, notes=taken.notes, warnings=taken.warnings)
