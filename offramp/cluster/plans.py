"""Making any plan. The service runs this, and so does a command that has no service to ask."""

from dataclasses import replace

from offramp.cluster.addition_plan import plan_addition
from offramp.cluster.backup_plan import plan_backup
from offramp.cluster.cluster import Cluster
from offramp.cluster.maintenance_plan import plan_maintenance
from offramp.cluster.object_plans import plan_policy, request_input
from offramp.cluster.overview import overview
from offramp.cluster.planning import PlanOptions
from offramp.cluster.policy_plan import with_policy
from offramp.cluster.removal_plan import plan_removal
from offramp.cluster.rollout_plan import plan_rollout
from offramp.model.errors import BadInput
from offramp.model.names import Target
from offramp.model.planning import Planned, PlanRequest
from offramp.rules.objects.allowed import why_action_is_not_allowed
from offramp.rules.objects.requests import REQUEST_ACTIONS


async def make_plan(cluster: Cluster, request: PlanRequest, options: PlanOptions) -> Planned:
    config, confirmation = cluster.config, None
    if request.overview:
        return await overview(cluster, options)
    if request.request:
        if why := why_action_is_not_allowed(request.request.action, REQUEST_ACTIONS, config):
            raise BadInput(why)
        request = request_input(request.request)
    waits = False if config.await_shutdown is False else request.await_shutdown
    options = replace(options, await_shutdown=waits, surge=request.surge)
    if (given := request.removal or request.maintenance) and given.provider:
        config.provider(given.provider)
    if removal := request.removal:
        targets = [Target.parse(each) for each in removal.targets]
        limits = removal.only_limits()
        plan = await plan_removal(cluster, targets, removal.provider, limits, options)
        plan.max_unavailable = removal.max_unavailable or 1
    elif request.maintenance:
        plan = await plan_maintenance(cluster, request.maintenance, options)
    elif request.policy:
        plan = await plan_policy(cluster, request.policy, options)
    elif request.backup:
        plan = await plan_backup(cluster, request.backup, options)
    elif request.addition:
        plan = await plan_addition(cluster, request.addition, options)
    elif request.group and request.group.spec:
        plan, confirmation = await plan_rollout(cluster, request.group, options)
    else:
        raise BadInput("there is nothing to plan", "Give nodes, a host or a group.")
    plan = await with_policy(cluster, plan)
    return Planned(plan=plan, confirmation=confirmation, needs_grants=config.needs_grants)
