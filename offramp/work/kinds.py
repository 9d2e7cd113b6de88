"""The list of the kinds of work."""

from offramp.model.config import Config
from offramp.model.control_plane import DEFRAGMENT, RECONFIGURE, RENEW
from offramp.model.errors import Refused
from offramp.model.maintenance import DRAIN, RETURN, Work
from offramp.model.provider import REBOOT, UPGRADE
from offramp.work.action import HostCommand, UserAction
from offramp.work.control_plane import Defragmentation, Reconfiguring, Renewal
from offramp.work.drain import Drain, Returning
from offramp.work.kind import WorkKind
from offramp.work.power_cycle import PowerCycle
from offramp.work.reboot import Reboot
from offramp.work.upgrade.kind import Upgrade

_BY_ACTION: dict[str, type[WorkKind]] = {
    DRAIN: Drain,
    RETURN: Returning,
    REBOOT: Reboot,
    UPGRADE: Upgrade,
    DEFRAGMENT: Defragmentation,
    RENEW: Renewal,
    RECONFIGURE: Reconfiguring,
}


def kind_of(work: Work) -> WorkKind:
    if work.host_command:
        return HostCommand(work)
    if work.has_command:
        return UserAction(work)
    return PowerCycle(work) if work.by_power else _BY_ACTION[work.action](work)


def why_service_cannot(work: Work, config: Config, is_shared: bool) -> Refused | None:
    kind = kind_of(work)
    refusals = (kind_of(each).why_not_configured(config) for each in (work, *work.also))
    refusal = next(filter(None, refusals), None)
    return refusal or (kind.why_not_when_shared(config) if is_shared else None)
