"""Where a command's offramp.yaml expects more than the service's gives. The service's counts."""

from collections.abc import Mapping

from offramp.model.base import digest
from offramp.model.config import Config, Phase
from offramp.model.errors import Refused
from offramp.model.maintenance import HOOK_PHASES
from offramp.model.node import Expected
from offramp.model.plan import Finding, Plan
from offramp.model.planning import FileSummary
from offramp.model.wording import join_some
from offramp.work.kinds import kind_of

_SAME_FILE = "Give the service the same offramp.yaml, and restart it."


def summary_of(config: Config) -> FileSummary:
    return FileSummary(
        hooks={phase: [hook.name for hook in config.hooks_in(phase)] for phase in Phase},
        actions={name: action.digest for name, action in config.actions.items()},
        restrictions=restrictions_of(config),
    )


def restrictions_of(config: Config) -> dict[str, str]:
    """Returns what each is called, by its digest. A gate goes by its name, as its files differ."""
    found = {digest(gate.name): f"gate {gate.name}" for gate in config.gates}
    found |= {digest(each.as_json()): f"the window {each.schedule}" for each in config.windows}
    found |= {digest(each.as_json()): "a rule for approvals" for each in config.approvals}
    for each in config.freezes:
        days = each.but(reason="").as_json()
        found[digest(days)] = f"the freeze from {each.first} until {each.last}"
    return found


def why_it_would_not_wait(expected: Expected, config: Config) -> Refused | None:
    """For a plan that the command has made by itself, as no service answered."""
    if lacking := _lacking(expected.restrictions, config):
        cause = f"the plan assumed {lacking}, which the service's configuration lacks"
        return Refused(cause, _SAME_FILE)
    return None


def note_differences(plan: Plan, theirs: FileSummary, config: Config) -> None:
    """For a plan that the service has made. A hook or a command that is missed refuses it."""
    if not (plan.removals or plan.maintenances) or (plan.work and kind_of(plan.work).only_returns):
        return
    if lacking := _lacking(theirs.restrictions, config):
        message = f"the service's configuration lacks {lacking}, so yours has no effect"
        plan.warnings.append(Finding(kind="configuration", name="restrictions", message=message))
    phases = HOOK_PHASES if plan.work else (Phase.PRE_DRAIN, Phase.PRE_TERMINATE)
    own = summary_of(config)
    missed = [
        f"your offramp.yaml has hook {name}, which the worker's configuration lacks"
        for phase in phases
        for name in theirs.hooks.get(phase, ())
        if name not in own.hooks[phase]
    ]
    if (work := plan.work) and theirs.actions.get(work.action) not in (None, work.command):
        missed.append(f"the service has another command for action {work.action} than you have")
    for cause in missed[:1]:
        message = str(Refused(cause, _SAME_FILE))
        plan.refusals.append(Finding(kind="configuration", name="commands", message=message))


def _lacking(restrictions: Mapping[str, str], config: Config) -> str:
    own = restrictions_of(config)
    return join_some({what for key, what in restrictions.items() if key not in own})
