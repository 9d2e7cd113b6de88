"""`init`: looks at the cluster, and writes a first offramp.yaml for it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from offramp.cli.options import ConnectionOptions
from offramp.cli.text import wrapped
from offramp.cluster.cluster import Cluster
from offramp.files import schemas
from offramp.files.settings import DEFAULT_FILE, Settings, with_flags
from offramp.kube.service import read_service
from offramp.model.config import Config
from offramp.model.errors import BadInput, RetryableError
from offramp.model.etcd import describe_access
from offramp.model.names import CLUSTER_API_MACHINE
from offramp.model.wording import count, one_line
from offramp.rules.topology import Topology
from offramp.temporal.connection import configured, connect
from offramp.temporal.embedded import Embedded
from offramp.temporal.operations import pollers

_PROVIDERS = {
    "ssh": "{type: ssh}   # It runs your ssh, and sudo unless you log in as root.",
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
        default_name, context = await cluster.identify(), cluster.kube.kubeconfig.context
        service = await read_service(cluster.kube)
        is_in_use = service is not None or await _is_in_use(default_name)
        name = default_name if is_in_use else _readable_name(context or "", cluster.uid)
        name = (service.cluster if service else "") or name
        config = config.but(cluster=name, cluster_uid=cluster.uid, context=context)
    try:
        with file.open("x", encoding="utf-8") as opened:
            opened.write("\n".join(_lines(config, topology)))
    except FileExistsError:
        raise exists from None
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}", "Check the path.") from None
    flavour = topology.distribution.name.replace("unknown", "Kubernetes")
    size = f"{topology.server_version}, {count(len(topology.nodes), 'Node')}"
    print("\n".join(wrapped(f"Wrote {file}, for {flavour} {size}, as cluster {name}.")))
    flag = "".join(f" {each}" for each in ConnectionOptions(options.config).flags())
    if topology.etcd_error:
        print("Offramp cannot reach etcd yet, so it can work on worker nodes only. See the file.")
    print(f"\nNext, choose a provider in that file, and then:\n  offramp doctor{flag}")
    if nodes := sorted(topology.nodes, key=topology.may_be_control_plane):
        print(f"  offramp drain {nodes[0].name} --dry-run{flag}")


async def _is_in_use(name: str) -> bool:
    """Under a new name, commands would find neither the open operations nor the service."""
    if (server := configured()) is None:
        return Embedded(name).open_marker.exists()
    with suppress(RetryableError):
        return bool(await pollers(await connect(server), name))
    return False


def _readable_name(context: str, uid: str) -> str:
    """kubeadm and k0s give every cluster the same context, so a part of the UID follows it."""
    words = re.findall(r"[A-Za-z0-9]+", re.split(r"[@/]", context)[-1])
    return f"{'-'.join(words)[:40].lower() or 'cluster'}-{uid[:4]}"


def _lines(config: Config, topology: Topology) -> Iterator[str]:
    yield f"# yaml-language-server: $schema={(schemas.FOLDER / 'config.json').as_uri()}"
    yield "# `offramp schema config` explains every key."
    yield f"cluster: {json.dumps(config.cluster)}"
    yield "# With this, Offramp refuses a kubeconfig that leads to another cluster."
    yield f"clusterUid: {config.cluster_uid}"
    if config.kubeconfig:
        yield f"kubeconfig: {json.dumps(str(config.kubeconfig), ensure_ascii=False)}"
    if config.context:
        yield f"context: {json.dumps(config.context, ensure_ascii=False)}"
    yield ""
    if problem := topology.etcd_error:
        yield from wrapped(one_line(str(problem), 500), "# ", "# ")
        yield "# etcd: {caFile: ca.crt, certFile: client.crt, keyFile: client.key}"
    elif topology.etcd:
        yield f"# etcd is reached {describe_access(topology.etcd_access)}."
    yield "\n# A provider reboots, upgrades and destroys machines. Uncomment this to use it."
    yield "# defaultProvider: machines"
    yield f"# providers:\n#   machines: {_PROVIDERS[_likely(topology)]}\n"


def _likely(topology: Topology) -> str:
    if any(CLUSTER_API_MACHINE in node.annotations for node in topology.nodes):
        return "cluster-api"
    return topology.distribution.usual_provider
