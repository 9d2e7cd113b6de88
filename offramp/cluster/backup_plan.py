"""The plan for a backup, and for the one that an upgrade or a reconfiguration takes first."""

from offramp.cluster.backups import NO_FILES, usual_place, why_no_backup
from offramp.cluster.cluster import Cluster
from offramp.cluster.planning import PlanOptions, new_plan, refuse
from offramp.model.backup import BackupInput
from offramp.model.config import Config
from offramp.model.control_plane import BACKUP
from offramp.model.errors import Refused
from offramp.model.plan import Finding, Plan
from offramp.model.wording import count, in_bytes


async def plan_backup(cluster: Cluster, given: BackupInput, options: PlanOptions) -> Plan:
    config, topology = cluster.config, await cluster.with_etcd(await cluster.topology())
    place = given.to or usual_place(config, options.has_own_disk)
    plan = await new_plan(
        cluster, topology, f"Back up etcd to {place}".removesuffix(" to "), options
    )
    plan.kind, plan.backup_place = "etcd", place
    if refusal := await why_no_backup(cluster, topology):
        refuse(plan, BACKUP, refusal)
        return plan
    if not place:
        remedy = "Set backups.to in its offramp.yaml, or pass --to."
        refuse(plan, BACKUP, Refused("the service has no lasting disk for a backup", remedy))
    elif refusal := why_place_is_not_allowed(place, config, options.is_shared):
        refuse(plan, BACKUP, refusal)
    size = max(each.sizes.file for each in topology.etcd.members) if topology.etcd else 0
    keys = count(len(config.backups.encrypt_to), "key")
    details = {
        "Size": f"about {in_bytes(size)}",
        "Secrets": f"encrypted to {keys}" if config.backups.encrypt_to else "not encrypted",
        "Keep": f"the latest {config.backups.keep}"
        if place == usual_place(config, True)
        else "all",
    }
    plan.details = [Finding(kind=BACKUP, name=k, message=v) for k, v in details.items()]
    if not any(each.runs_host_steps for each in config.providers.values()):
        plan.warnings.append(Finding(kind=BACKUP, name="files", message=NO_FILES))
    return plan


def why_place_is_not_allowed(place: str, config: Config, is_shared: bool) -> Refused | None:
    """A backup holds every Secret, so a shared service sends it only where its own file says."""
    if is_shared and place != usual_place(config, True):
        return Refused(f"the service keeps no backups in {place}", "Set its backups.to.")
    return None
