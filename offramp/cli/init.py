"""`init`: looks at the cluster, and writes a first offramp.yaml for it."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from offramp.cli.options import ConnectionOptions
from offramp.cli.text import wrapped
from offramp.cluster.cluster import Cluster
from offramp.files import schemas
from offramp.files.settings import DEFAULT_FILE, Settings, with_flags
from offramp.model.config import Config
from offramp.model.errors import BadInput
from offramp.model.etcd import Distribution, describe_access
from offramp.model.names import CLUSTER_API_MACHINE
from offramp.model.wording import count, one_line
from offramp.rules.topology import Topology

_PROTECTIONS = """
# Wait until a removed machine's API server has been stopped, even under --yes.
awaitShutdown: true
# Wait while somebody else has cordoned another control-plane node.
heedCordons: true
drain:
  localData: Hold       # Destroy no machine with a local volume until a person releases it.
  doNotDisrupt: Wait    # Wait for pods that Karpenter's or the autoscaler's annotation protects.
  awaitRecovery: true   # The next node waits until the evicted workloads have recovered.
"""
_PROVIDERS = {
    "ssh": "{type: ssh-kubeadm}   # It runs your ssh, and sudo unless you log in as root.",
    "pod": "{type: pod}   # It reboots through a privileged pod, and destroys nothing.",
    "command": "{reboot: [./machines.sh, reboot], destroy: [./machines.sh, destroy]}",
    "cluster-api": "{type: cluster-api, cluster: NAME, kubeconfig: ./management.kubeconfig}",
}


async def run(options: ConnectionOptions) -> None:
    named = os.environ.get("OFFRAMP_CONFIG")
    file = options.config or Path(named or DEFAULT_FILE)
    exists = BadInput(f"{file} exists, and is left as it is", "Name a new file with --config.")
    if file.exists():
        raise exists
    config = with_flags(Config(), options.kubeconfig, options.context)
    async with Cluster.open(Settings(config)) as cluster:
        topology = await cluster.with_etcd(await cluster.topology())
        config = config.but(context=cluster.kube.kubeconfig.context)
    try:
        with file.open("x", encoding="utf-8") as opened:
            opened.write("\n".join(_lines(config, topology)))
    except FileExistsError:
        raise exists from None
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}", "Check the path.") from None
    flavour = topology.distribution.replace("unknown", "Kubernetes")
    size = f"{topology.server_version}, {count(len(topology.nodes), 'Node')}"
    print("\n".join(wrapped(f"Wrote {file}, for {flavour} {size}. The protections are on.")))
    flag = "".join(f" {each}" for each in ConnectionOptions(options.config).flags())
    if topology.etcd_error:
        print("Offramp cannot reach etcd yet, so it can work on worker nodes only. See the file.")
    print(f"\nNext, choose a provider in that file, and then:\n  offramp doctor{flag}")
    if nodes := sorted(topology.nodes, key=topology.may_be_control_plane):
        print(f"  offramp drain {nodes[0].name} --dry-run{flag}")


def _lines(config: Config, topology: Topology) -> Iterator[str]:
    yield f"# yaml-language-server: $schema={(schemas.FOLDER / 'config.json').as_uri()}"
    yield "# docs/configuration.md explains every key."
    if config.kubeconfig:
        yield f"kubeconfig: {json.dumps(str(config.kubeconfig), ensure_ascii=False)}"
    if config.context:
        yield "# With this, `kubectl config use-context` cannot point Offramp at another cluster."
        yield f"context: {json.dumps(config.context, ensure_ascii=False)}"
    yield _PROTECTIONS
    if problem := topology.etcd_error:
        yield from wrapped(one_line(str(problem), 500), "# ", "# ")
        yield "# etcd: {caFile: ca.crt, certFile: client.crt, keyFile: client.key}"
    else:
        yield f"# etcd is reached {describe_access(topology.etcd_access)}."
    yield "\n# A provider reboots, upgrades and destroys machines. Uncomment this to use it."
    yield "# defaultProvider: machines"
    yield f"# providers:\n#   machines: {_PROVIDERS[_likely(topology)]}\n"


def _likely(topology: Topology) -> str:
    if any(CLUSTER_API_MACHINE in node.annotations for node in topology.nodes):
        return "cluster-api"
    known = {Distribution.KUBEADM: "ssh", Distribution.TALOS: "command"}
    return known.get(topology.distribution, "pod")
