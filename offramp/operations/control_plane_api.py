"""The part of the Python API that looks after the control plane: `Offramp.control_plane`.

What needs the Kubernetes client is imported late, so that other commands start quickly.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Unpack

from offramp.files.kubeadm import load_kubeadm_documents
from offramp.model.backup import BackupInput
from offramp.model.control_plane import (
    DEFRAGMENT,
    RECONFIGURE,
    RENEW,
    CertificateReport,
    EtcdReport,
)
from offramp.model.controls import checked
from offramp.model.errors import BadInput, Refused, RetryableError
from offramp.model.maintenance_input import MaintenanceInput, MaintenanceOptions
from offramp.model.plan import Plan
from offramp.model.planning import PlanRequest
from offramp.model.recovery import RecoveryInput
from offramp.model.status import Status
from offramp.operations.connections import Connections
from offramp.operations.planning import get_plan
from offramp.temporal.handle import Operation


class ControlPlane:
    """No plan changes anything. Pass one to `run_here` if its `runs_here` is set.

    Otherwise pass a backup's plan to `back_up`, and any other to `Offramp.maintain`.
    """

    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    async def etcd_status(self) -> EtcdReport:
        from offramp.cluster.reports import etcd_report

        return await etcd_report(await self._connections.cluster())

    async def certificates(self, hosts: Sequence[str] = ()) -> CertificateReport:
        """With the API down, it asks the hosts that were last seen, and those in `hosts`."""
        from offramp.cluster.reports import certificate_report
        from offramp.outage.expired import certificates_by_ssh

        try:
            return await certificate_report(await self._connections.cluster(), may_start_pod=True)
        except (RetryableError, BadInput):
            cluster = await self._connections.cluster_even_if_down()
            if not (report := await certificates_by_ssh(cluster, hosts)):
                raise
            return report

    async def plan_backup(self, to: str | Path | None = None) -> Plan:
        from offramp.operations.control_plane import plan_backup_of_etcd

        given = checked(BackupInput, {"to": None if to is None else str(to)})
        return await plan_backup_of_etcd(self._connections, given)

    async def back_up(self, plan: Plan, reason: str | None = None) -> Operation:
        from offramp.operations.control_plane import start_backup
        from offramp.operations.starting import Asked

        if plan.refusals:
            raise Refused(plan.refusals[0].message)
        if not plan.backup_place or plan.runs_here:
            raise BadInput("that is no plan for a backup by the service", "Use plan_backup.")
        asked = await Asked.of(self._connections, reason, False)
        return await start_backup(self._connections, plan, asked)

    async def plan_defragmentation(self, **options: Unpack[MaintenanceOptions]) -> Plan:
        from offramp.operations.control_plane import plan_if_out_of_space

        plan = None if self._connections.planner else await plan_if_out_of_space(self._connections)
        return plan or await self._plan(DEFRAGMENT, **options)

    async def plan_renewal(
        self, hosts: Sequence[str] = (), **options: Unpack[MaintenanceOptions]
    ) -> Plan:
        from offramp.outage.expired import plan_for_expired

        cluster = await self._connections.cluster_even_if_down()
        plan = None if self._connections.planner else await plan_for_expired(cluster, hosts)
        return plan or await self._plan(RENEW, **options)

    async def plan_reconfiguration(
        self,
        file: Path | str,
        ignore_checks: Sequence[str] = (),
        **options: Unpack[MaintenanceOptions],
    ) -> Plan:
        documents = load_kubeadm_documents(file)
        return await self._plan(
            RECONFIGURE, documents=documents, ignore_checks=ignore_checks, **options
        )

    async def plan_recovery(
        self,
        backup: str | Path | None = None,
        *,
        lost: Sequence[str] = (),
        hosts: Sequence[str] = (),
        onto: str | None = None,
        identity: Path | str | None = None,
    ) -> Plan:
        from offramp.outage.recovery_plan import plan_recovery

        given = {"lost": lost, "hosts": hosts, "onto": onto, "identity": identity}
        asked = checked(RecoveryInput, given | {"backup": None if backup is None else str(backup)})
        return await plan_recovery(await self._connections.cluster_even_if_down(), asked)

    async def run_here(
        self,
        plan: Plan,
        reason: str | None = None,
        on_change: Callable[[Status], None] = lambda _: None,
    ) -> Status:
        """Does the work in this process. If it is cut off, plan and run it again."""
        from offramp.operations.control_plane import run_here

        return await run_here(self._connections, plan, reason or "", on_change)

    async def _plan(self, action: str, **options: object) -> Plan:
        fields = {"action": action, "is_built_in": True, "all_nodes": True, **options}
        given = checked(MaintenanceInput, fields)
        return (
            await get_plan(self._connections, PlanRequest(maintenance=given, surge=given.surge))
        ).plan
