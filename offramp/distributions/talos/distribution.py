"""Talos has no shell, and runs etcd outside Kubernetes."""

from offramp.distributions.distribution import Distribution, Signs
from offramp.model.control_plane import RECONFIGURE, RECOVER, RENEW
from offramp.model.distribution import DistributionFacts


class Talos(Distribution):
    facts = DistributionFacts(
        "talos",
        # A graceful reset would try to leave etcd again.
        how_to_stop="run: talosctl reset --graceful=false --nodes <the address of {name}>",
        how_to_reach_etcd=(
            "Give etcd.certFile and keyFile, signed by the etcd CA in its machine configuration."
        ),
        own_ways={
            RECOVER: "Use: talosctl bootstrap --recover-from SNAPSHOT",
            RENEW: "Talos renews them by itself.",
            RECONFIGURE: "Use: talosctl patch machineconfig",
        },
        has_shell=False,
        usual_provider="command",
    )

    def matches(self, signs: Signs) -> bool:
        return any(node.os_image.startswith("Talos") for node in signs.control_plane)
