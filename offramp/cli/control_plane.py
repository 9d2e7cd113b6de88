"""`etcd status` and `certs status`, and following a backup or work that the command does itself."""

import asyncio
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from pathlib import Path

from offramp.cli.dialogue import INTERRUPTED, follow_or_detach, review, say
from offramp.cli.options import GlobalOptions, StartOptions
from offramp.cli.render_events import ProgressLog
from offramp.cli.reports import report
from offramp.cli.text import columns, field, print_json
from offramp.client import Offramp
from offramp.model.control_plane import EXPIRES_SOON, Certificate, CertificateReport, EtcdReport
from offramp.model.duration import format_elapsed
from offramp.model.errors import BadInput
from offramp.model.plan import Plan
from offramp.model.status import Status
from offramp.model.wording import in_bytes, join_some
from offramp.operations.control_plane_api import ControlPlane


async def show_etcd(options: GlobalOptions, fleet: Path | None) -> int:
    return await report(
        options, fleet, lambda each: ControlPlane(each).etcd_status(), describe_etcd
    )


def describe_etcd(found: EtcdReport) -> Iterator[str]:
    rows = [("MEMBER", "VERSION", "SIZE", "UNUSED", "QUOTA", "STATE")]
    for each in found.members:
        unused = f"{each.unused_bytes / each.size_bytes:.0%}" if each.size_bytes else "-"
        size, quota = (in_bytes(n) if n else "-" for n in (each.size_bytes, each.quota_bytes))
        state = each.fault or ("leader" if each.is_leader else "healthy")
        rows.append((each.name, each.version or "-", size, unused, quota, state))
    yield from columns(rows)
    yield ""
    if not found.has_quorum:
        yield from field("Quorum", "lost. See: offramp etcd recover --dry-run", 0)
    for alarm in found.alarms:
        yield from field(
            "Alarm", alarm + ". To make room: offramp etcd defrag" * ("NOSPACE" in alarm), 0
        )
    last, text = found.last_backup, "none. To take one: offramp etcd backup"
    if last:
        text = f"{format_elapsed(datetime.now(UTC) - last.taken_at)} ago, {last.path}"
    yield from field("Backup", text, 0)


async def show_certificates(
    options: GlobalOptions, hosts: Sequence[str], fleet: Path | None
) -> int:
    return await report(
        options, fleet, lambda each: ControlPlane(each).certificates(hosts), describe_certificates
    )


def describe_certificates(seen: CertificateReport) -> Iterator[str]:
    """Those of a host that expire on one day share a row."""
    rows, now = [("HOST", "EXPIRES", "LEFT", "CERTIFICATES")], datetime.now(UTC)
    for host in seen.hosts:
        by_day: dict[date, list[Certificate]] = {}
        for each in sorted(host.certificates, key=lambda each: each.expires_at):
            by_day.setdefault(each.expires_at.date(), []).append(each)
        for day, found in by_day.items():
            left = found[0].expires_at - now
            names = join_some((each.name for each in found), 2)
            rows.append(
                (host.host, str(day), f"{left.days}d" if left.days >= 0 else "expired", names)
            )
        rows += [(host.host, "-", "-", host.error)] if host.error else []
    yield from columns(rows)
    if (first := seen.first) and first[1].expires_at - now < EXPIRES_SOON:
        yield from ("", "To renew them: offramp certs renew")


async def run(
    offramp: Offramp, plan: Plan, options: GlobalOptions, how: StartOptions, reason: str | None
) -> int:
    if plan.runs_here and (how.detach or how.timeout) and not how.dry_run:
        cause = "no service can do this now, so it runs in the command"
        raise BadInput(cause, "Leave --detach and --timeout out.")
    if (exit_status := review(plan, options, how)) is not None:
        return exit_status
    if not plan.runs_here:
        operation = await offramp.control_plane.back_up(plan, reason)
        return await follow_or_detach(offramp, [operation], ["etcd/backup"], options, how)
    log = ProgressLog()

    def show(status: Status) -> None:
        for line in log.new_lines(status):
            say(line, options)

    try:
        show(status := await offramp.control_plane.run_here(plan, reason, show))
    except asyncio.CancelledError:
        say("\nStopped. To go on, run the command again.", options)
        return INTERRUPTED
    if options.json:
        print_json(status)
    return status.state.exit_status
