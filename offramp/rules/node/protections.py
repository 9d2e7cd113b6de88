"""Which protections an operation has. It keeps them, whatever becomes of offramp.yaml."""

from offramp.model.claim import Claim, Protections
from offramp.model.config import Config, DoNotDisrupt, LocalData
from offramp.model.kubernetes import Role
from offramp.rules.policy.approvals import approval_per


def configured_protections(config: Config, role: Role = Role.WORKER) -> Protections:
    """Only a setting that says so turns one off. An empty value does not."""
    return Protections(
        holds_local_data=config.drain.local_data is not LocalData.WARN,
        heeds_annotations=config.drain.do_not_disrupt is not DoNotDisrupt.WARN,
        awaits_recovery=config.drain.await_recovery is not False,
        heeds_cordons=config.heed_cordons is not False,
        stops_api_server=config.await_shutdown is not False,
        approval=approval_per(config.approvals, role),
    )


def protections_of(claim: Claim, config: Config) -> Protections:
    return claim.protections or _before_0_3(claim, config)


def _before_0_3(claim: Claim, config: Config) -> Protections:
    """In those releases, a removal had only the protections that offramp.yaml named."""
    now = configured_protections(config, claim.victim.machine.role)
    if claim.is_maintenance:
        return now
    named = {key for part in (config, config.drain) for key in part.given()}
    return now.but(
        holds_local_data=now.holds_local_data and "local_data" in named,
        heeds_annotations=now.heeds_annotations and "do_not_disrupt" in named,
        heeds_cordons=now.heeds_cordons and "heed_cordons" in named,
        stops_api_server=False,
    )
