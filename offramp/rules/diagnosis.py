"""Why the API server does not answer, from what the control plane's hosts show."""

from collections.abc import Mapping
from dataclasses import dataclass

from offramp.model.wording import count
from offramp.rules.etcd.quorum import quorum


@dataclass(frozen=True)
class HostHealth:
    answers: bool
    fault: str = ""
    runs_etcd: bool = False
    runs_api_server: bool = False


def why_api_is_down(
    hosts: Mapping[str, HostHealth], has_stacked_etcd: bool
) -> tuple[str, str] | None:
    """Returns the cause and the remedy, or None if the hosts show nothing."""
    if not any(each.answers for each in hosts.values()):
        return None
    running = [name for name, each in hosts.items() if each.runs_etcd]
    if has_stacked_etcd and len(running) < quorum(len(hosts)):
        down = (
            f"{n}: {h.fault or 'etcd does not run'}" for n, h in hosts.items() if n not in running
        )
        runs = f"it runs on {len(running)} of {count(len(hosts), 'machine')}"
        cause = f"etcd has lost quorum, as {runs} ({'; '.join(sorted(down))})"
        return cause, "Start the members that are down, or else: offramp etcd recover"
    if not any(each.runs_api_server for each in hosts.values()):
        faults = (f"{name}: {each.fault}" for name, each in hosts.items() if each.fault)
        return f"no API server runs ({'; '.join(sorted(faults)) or 'none says why'})", "Mend one."
    return None
