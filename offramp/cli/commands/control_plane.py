"""The commands that look after etcd, certificates and the control plane's configuration."""

from pathlib import Path
from typing import Annotated

from offramp.cli.app import app, command, new_app
from offramp.cli.options import (
    FleetFlag,
    GlobalOptions,
    HostOptions,
    LimitOptions,
    MaxUnavailable,
    Reason,
    StartOptions,
    option,
)

etcd_app = new_app("Show, back up, defragment or recover etcd.")
certs_app = new_app("Show or renew the control plane's certificates.")
app.add_typer(etcd_app, name="etcd")
app.add_typer(certs_app, name="certs")

AcceptOutage = Annotated[
    bool, option("--accept-outage", help="Stop one of only one or two etcd voters.")
]
Restart = Annotated[
    bool, option("--restart", help="Also do the nodes that an unfinished batch has done.")
]
NamedHosts = Annotated[
    list[str] | None,
    option("--host", metavar="HOST", help="A control-plane host, if the API cannot name them."),
]


@command("status", etcd_app)
async def etcd_status(options: GlobalOptions, fleet: FleetFlag = None) -> int:
    """Show the members, their sizes, alarms and the last backup."""
    from offramp.cli import control_plane

    return await control_plane.show_etcd(options, fleet)


@command("backup", etcd_app)
async def backup(
    options: GlobalOptions,
    how: StartOptions,
    to: Annotated[
        str | None, option("--to", metavar="PLACE", help="A folder, or s3://. Default: backups.to.")
    ] = None,
    fleet: FleetFlag = None,
    reason: Reason = None,
) -> int:
    """Save a snapshot and a host's certificates, and read them back."""
    from offramp.cli import maintenance

    return await maintenance.run(
        options, how, lambda o: o.control_plane.plan_backup(to), reason, fleet=fleet
    )


@command("defrag", etcd_app)
async def defrag(
    options: GlobalOptions,
    how: StartOptions,
    accept_outage: AcceptOutage = False,
    restart: Restart = False,
    fleet: FleetFlag = None,
    reason: Reason = None,
) -> int:
    """Defragment one member at a time, the leader last.

    It also gets etcd out of the alarm NOSPACE.
    """
    from offramp.cli import maintenance

    return await maintenance.run(
        options,
        how,
        lambda o: o.control_plane.plan_defragmentation(
            accept_outage=accept_outage, restart=restart
        ),
        reason,
        fleet=fleet,
    )


@command("recover", etcd_app)
async def recover(
    options: GlobalOptions,
    how: StartOptions,
    source: Annotated[
        str | None,
        option("--from", metavar="BACKUP", help="Default: the newest of the members and backups."),
    ] = None,
    lost: Annotated[
        list[str] | None,
        option("--lost", metavar="NODE", help="Vouch that it will not come back with its data."),
    ] = None,
    host: NamedHosts = None,
    onto: Annotated[
        str | None, option("--onto", metavar="HOST", help="A blank host, if no machine is left.")
    ] = None,
    identity: Annotated[
        Path | None, option("--identity", help="The private key of an encrypted backup.")
    ] = None,
    reason: Reason = None,
) -> int:
    """Bring etcd back after quorum is lost, over ssh.

    It deletes no data. If it is cut off, repeat it.
    """
    from offramp.cli import maintenance

    names, hosts = maintenance.split(lost), maintenance.split(host)
    return await maintenance.run(
        options,
        how,
        lambda o: o.control_plane.plan_recovery(
            source, lost=names, hosts=hosts, onto=onto, identity=identity
        ),
        reason,
    )


@command("status", certs_app)
async def certs_status(
    options: GlobalOptions, host: NamedHosts = None, fleet: FleetFlag = None
) -> int:
    """Show when each certificate expires."""
    from offramp.cli import control_plane, maintenance

    return await control_plane.show_certificates(options, maintenance.split(host), fleet)


@command("renew", certs_app)
async def renew(
    options: GlobalOptions,
    how: StartOptions,
    accept_outage: AcceptOutage = False,
    restart: Restart = False,
    host: NamedHosts = None,
    fleet: FleetFlag = None,
    reason: Reason = None,
) -> int:
    """Renew them one machine at a time, with no drain.

    It also works once they have expired.
    """
    from offramp.cli import maintenance

    hosts = maintenance.split(host)
    return await maintenance.run(
        options,
        how,
        lambda o: o.control_plane.plan_renewal(hosts, accept_outage=accept_outage, restart=restart),
        reason,
        fleet=fleet,
    )


@command("reconfigure")
async def reconfigure(
    options: GlobalOptions,
    how: StartOptions,
    limits: LimitOptions,
    host: HostOptions,
    file: Annotated[Path, option("-f", "--file", help="kubeadm's documents, or - for stdin.")],
    max_unavailable: MaxUnavailable = None,
    ignore_check: Annotated[
        list[str] | None,
        option("--ignore-check", metavar="NAME", help="hand-edits or snapshot."),
    ] = None,
    reason: Reason = None,
) -> int:
    """Roll a changed kubeadm configuration over the nodes.

    A node that does not come up gets its old one back, and no other is touched.
    """
    from offramp.cli import maintenance

    given = maintenance.given(limits, host, max_unavailable=max_unavailable)
    checks = maintenance.split(ignore_check)
    return await maintenance.run(
        options, how, lambda o: o.control_plane.plan_reconfiguration(file, checks, **given), reason
    )
