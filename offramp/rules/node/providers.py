"""Which machine a maintenance is about, and which provider works on it."""

from collections.abc import Iterable

from offramp.model.config import Config
from offramp.model.group import NodeGroup
from offramp.model.names import Target
from offramp.model.node import Victim
from offramp.rules.group.inventory import group_of, provider_of
from offramp.rules.node.admission import identify
from offramp.rules.topology import Topology


def identify_for_maintenance(
    config: Config, name: str, topology: Topology, provider: str | None, groups: Iterable[NodeGroup]
) -> Victim:
    """A maintenance keeps the machine, so Cluster API has no part in it."""
    victim, node = identify(Target("node", name), topology), topology.node(name)
    assert node is not None
    group = group_of(node, victim.machine.role, groups)
    chosen = provider_of(config, group) or only_provider(config) if provider is None else provider
    return victim.but(provider=chosen or None, group=group.name if group else None)


def only_provider(config: Config) -> str | None:
    """A maintenance takes it without being told. A removal, which destroys, does not."""
    is_only = len(config.providers) == 1 and not config.default_provider
    return next(iter(config.providers)) if is_only else None
