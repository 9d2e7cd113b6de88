"""The plan for `offramp add`."""

import uuid
from datetime import timedelta

from offramp.cluster.cluster import Cluster
from offramp.cluster.planning import PlanOptions, if_allowed, new_plan, refuse
from offramp.kube.groups import read_groups
from offramp.kube.records import ADDITION_RECORDS
from offramp.model.errors import BadInput, Refused, RetryableError
from offramp.model.group import Strategy
from offramp.model.kubernetes import Role
from offramp.model.names import is_object_name
from offramp.model.node import Machine
from offramp.model.plan import Finding, Plan
from offramp.model.planning import NewHost
from offramp.model.provider import CREATE
from offramp.model.rollout import AdditionRecord, AdditionRequest
from offramp.model.version import Version
from offramp.providers.provider import PLAN
from offramp.providers.ssh.config import SshConfig
from offramp.rules.drain.planning import Workloads
from offramp.rules.etcd.quorum import why_none_may_join
from offramp.rules.node.admission import why_etcd_is_unreachable, why_provider_cannot
from offramp.rules.node.joining import why_host_is_not_trusted, why_not_added
from offramp.rules.node.providers import only_provider
from offramp.rules.plan import Planner
from offramp.rules.topology import Topology


async def plan_addition(cluster: Cluster, given: NewHost, options: PlanOptions) -> Plan:
    config, topology = cluster.config, await cluster.topology()
    provider = given.provider or config.default_provider or only_provider(config) or ""
    is_ssh = bool(provider) and isinstance(config.provider(provider), SshConfig)
    if not is_ssh and (problem := why_provider_cannot(config, provider, [CREATE])):
        raise problem
    if refusal := why_host_is_not_trusted(given.host, provider, config, options.is_shared):
        raise refusal
    records = await ADDITION_RECORDS.readable(cluster.kube)
    earlier = next((each for each in records if each.joining.request.host == given.host), None)
    name = await _name(cluster, given, provider, earlier)
    if given.role is Role.CONTROL_PLANE:
        topology = await cluster.with_etcd(topology)
    role = "a control-plane machine" if given.role is Role.CONTROL_PLANE else "a worker node"
    plan = await new_plan(cluster, topology, f"Add {given.host} as {name}, {role}", options)
    version, usual = _version(topology), Strategy()
    request = AdditionRequest(
        cluster=plan.cluster,
        group="",
        operation_id=earlier.joining.request.operation_id if earlier else str(uuid.uuid4()),
        machine=Machine(node=name, role=given.role, version=version),
        provider=provider,
        host=given.host,
        min_ready=timedelta(0),
        join_timeout=usual.join_timeout,
    )
    same_name = next((each for each in records if each.joining.node == name), None)
    refusal = why_not_added(request, same_name, topology, config, options.is_shared)
    if refusal := refusal or why_etcd_is_unreachable(topology):
        refuse(plan, name, refusal)
    if topology.etcd and not earlier and (why := why_none_may_join(topology.etcd)):
        refuse(plan, name, Refused(why, "See: offramp doctor"))
    groups = await if_allowed(read_groups(cluster.kube), "NodeGroups", plan.unknown) or {}
    for group in groups.values():
        if group.spec and group.spec.role is given.role and group.spec.selector.matches({}):
            message = f"group {group.name} will select it, and then has one machine too many"
            plan.warnings.append(Finding(kind="group", name=group.name, message=message))
    planner = Planner(plan, topology, Workloads(cluster.kube.now()), config)
    planner.add(name, "", version, provider)
    plan.kind, plan.additions[0].request = "addition", request
    if is_ssh:
        plan.additions[0].commands[0].how = "the host joins, by ssh"
    return planner.finish()


async def _name(
    cluster: Cluster, given: NewHost, provider: str, earlier: AdditionRecord | None
) -> str:
    try:
        own = (
            earlier.joining.node
            if earlier
            else await cluster.provider(provider, PLAN).name_of_new_host(given.host)
        )
    except RetryableError as problem:
        raise Refused(problem.cause, problem.remedy) from None
    if not is_object_name(name := given.name or own):
        raise BadInput(
            f"{name[:80]!r} cannot be a Node's name", "Give one in lower case, with --name."
        )
    if earlier and name != own:
        raise BadInput(f"{given.host} has begun to join as {own}", "Leave out --name.")
    return name


def _version(topology: Topology) -> str:
    """No kubelet may be newer than an API server, so it is the control plane's oldest."""
    nodes = filter(None, map(topology.node, topology.control_plane))
    known = {version: node.version for node in nodes if (version := Version.read(node.version))}
    return known[min(known)] if known else ""
