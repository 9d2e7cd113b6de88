"""`apply`, and what `status` says of a MaintenancePolicy."""

import asyncio
from pathlib import Path

from offramp.cli.dialogue import agreed_to, say
from offramp.cli.options import GlobalOptions
from offramp.cli.render_plan import describe_plan
from offramp.cli.text import field, print_json, wrapped
from offramp.client import Offramp
from offramp.model.errors import BadInput, Refused
from offramp.model.maintenance_policy import MaintenancePolicy
from offramp.model.status import State
from offramp.model.wording import count


async def apply(options: GlobalOptions, file: Path, dry_run: bool, yes: bool) -> int:
    async with Offramp.open(*options.connection_flags) as offramp:
        planned = await offramp.plan_objects(file)
        plans = [each.plan for each in planned]
        if options.json:
            print_json(plans[0] if len(plans) == 1 else plans)
        else:
            print("\n\n".join(map(describe_plan, plans)))
        refusals = [each.message for plan in plans for each in plan.refusals]
        if dry_run:
            return Refused.exit_status if refusals else 0
        if refusals:
            raise Refused(
                "nothing was applied", "To apply it anyway, so that it waits, use kubectl."
            )
        if not (yes or agreed_to("Apply?", options)):
            return State.ABORTED.exit_status
        for each in planned:
            await offramp.apply(each)
            say(f"applied {each.manifest['kind']} {each.manifest['metadata']['name']}", options)
    return 0


def describe_policy(policy: MaintenancePolicy) -> str:
    status, action = policy.status, policy.spec.action if policy.spec else "invalid"
    ready = next((each.reason for each in status.conditions if each.type == "Ready"), "")
    due = f"{status.due} of {count(status.nodes, 'node')} due"
    standing = f"{ready}, {due}" if ready else "no service has seen it"
    lines = wrapped(f"policy/{policy.name} ({action}) — {standing}")
    for label, text in (
        ("Last run", status.last_run),
        ("Next", status.next_run),
        ("Now", status.waiting_for),
    ):
        lines += field(label, text)
    return "\n".join(lines)


async def show_policy(offramp: Offramp, options: GlobalOptions, name: str, watch: bool) -> int:
    shown = None
    while watch or shown is None:
        if (
            policy := next((each for each in await offramp.policies() if each.name == name), None)
        ) is None:
            raise BadInput(
                f"there is no MaintenancePolicy {name}", "See: kubectl get maintenancepolicies"
            )
        if policy != shown and options.json:
            print_json(policy, compact=watch)
        elif policy != shown:
            print(describe_policy(policy))
        shown = policy
        await asyncio.sleep(2 if watch else 0)
    return 0
