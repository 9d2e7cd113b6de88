"""Messages about a removed machine's API server, which a user must stop if there is no provider.

It keeps running without its etcd member, and requests to it hang. Its kubelets stay connected,
so their Nodes go NotReady in about a minute and lose their pods five minutes later.
"""

import re

from offramp.model.etcd import Distribution
from offramp.model.kubernetes import Node
from offramp.model.node import Victim
from offramp.model.status import Blocker
from offramp.rules.node.hooks import release_command

SHUTDOWN = "shutdown"

_STOP_COMMANDS = {
    Distribution.KUBEADM: "kubeadm reset --force",
    Distribution.KUBESPRAY: "kubeadm reset --force && systemctl disable --now etcd",
    Distribution.K0S: "k0s stop && k0s reset",
    # Stopping the service leaves containers running, and RKE2's API server is one.
    Distribution.K3S: "systemctl disable --now k3s && k3s-killall.sh",
    Distribution.RKE2: "systemctl disable --now rke2-server && rke2-killall.sh",
}
_HARMLESS = re.compile(r"(offramp\.dev|wrangler\.cattle\.io)/")  # The latter are k3s's own.
_CONSEQUENCE = "Nodes that are connected to it go NotReady within a minute"


def how_to_stop(name: str, distribution: Distribution) -> str:
    if distribution is Distribution.TALOS:  # A graceful reset would try to leave etcd again.
        return f"run: talosctl reset --graceful=false --nodes <the address of {name}>"
    if command := _STOP_COMMANDS.get(distribution):
        return f"as root on {name}, run: {command}"
    return f"stop kube-apiserver on {name}, or power the machine off"


def planned_shutdown(victim: Victim, distribution: Distribution, waits: bool) -> str:
    then = "The removal waits until you have" if waits else "The removal does not wait for that"
    return (
        f"it has no provider, so the machine stays on, and its API server hangs once its "
        f"etcd member has gone. {_CONSEQUENCE}, so be ready to stop it. {then}. "
        f"After step delete-node, {how_to_stop(victim.name, distribution)}"
    )


def without_provider(victim: Victim, node: Node | None) -> str:
    """Says what becomes of a worker node's machine."""
    if victim.terminated_by:
        return f"{victim.terminated_by} destroys the machine as soon as its Node is deleted"
    if others := [f for f in (node.finalizers if node else ()) if not _HARMLESS.match(f)]:
        return (
            f"it has no provider, but the controller behind the finalizer {others[0]} "
            "may destroy the machine when its Node is deleted"
        )
    kubelet = "; stop its kubelet, or a restart registers the Node again" if node else ""
    return f"it has no provider, so the machine stays on{kubelet}"


def left_running(victim: Victim, distribution: Distribution) -> str:
    return (
        f"the API server of {victim.name} may still run without etcd, and {_CONSEQUENCE}. "
        f"Now, {how_to_stop(victim.name, distribution)}"
    )


def shutdown_blocker(victim: Victim, distribution: Distribution, seen: bool) -> Blocker:
    """`seen` is False if Offramp has no way to tell whether the server runs."""
    stop = how_to_stop(victim.name, distribution)
    if seen:
        message = f"the API server of {victim.name} still runs without etcd, and {_CONSEQUENCE}"
        return Blocker(kind=SHUTDOWN, name=SHUTDOWN, message=message, remedy=f"Now, {stop}")
    return Blocker(
        kind=SHUTDOWN,
        name=SHUTDOWN,
        message=f"Offramp cannot reach the control plane's own addresses, so it cannot tell "
        f"whether the API server of {victim.name} still runs. If it does, {_CONSEQUENCE}",
        remedy=f"Now, {stop}. Then confirm: {release_command(victim.target, SHUTDOWN)}",
    )


def may_rejoin(victim: Victim, distribution: Distribution) -> str:
    return (
        f"if {distribution} restarts on {victim.name} after its member is removed, it joins etcd "
        "again as a new member. Offramp looks for that before each later step and waits, but "
        "cannot prevent it. To be safe, disable the service there first, without stopping it"
    )
