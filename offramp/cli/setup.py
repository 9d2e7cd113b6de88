"""`install` and `uninstall`."""

import json
from contextlib import suppress

import yaml

from offramp.cli.options import ConnectionOptions
from offramp.cluster import install as installation
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import management_of
from offramp.files.settings import load_settings
from offramp.kube.service import read_service
from offramp.model.cluster_api import ABORTED, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK
from offramp.model.errors import Refused, RetryableError


async def install(options: ConnectionOptions, show: bool, authorization: bool) -> None:
    if show:  # The copy through JSON keeps YAML's aliases out of the output.
        print(
            yaml.safe_dump_all(
                json.loads(json.dumps(installation.manifests(authorization))), sort_keys=False
            ),
            end="",
        )
        return
    async with Cluster.open(load_settings(*options.connection_flags)) as cluster:
        await cluster.identify()
        async for line in installation.install(cluster.kube, authorization):
            print(line)


async def uninstall(options: ConnectionOptions, force: bool) -> None:
    async with Cluster.open(load_settings(*options.connection_flags)) as cluster:
        with suppress(RetryableError):  # With --force, the cluster may be down.
            await cluster.identify()
            if service := await read_service(cluster.kube):
                remedy = (
                    f"Take that away first: helm uninstall offramp --namespace {service.namespace}"
                )
                raise Refused("Helm has installed Offramp's service in this cluster", remedy)
        management = cluster.management
        annotations = dict.fromkeys((PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK, ABORTED))
        machines = await management.machines(management.fresh) if management else []
        held = [machine for machine in machines if annotations.keys() & machine.annotations.keys()]
        if not force:
            if deleting := [machine for machine in held if machine.deletion_timestamp]:
                cause = f"{deleting[0]} is being deleted, and would go on without us"
                raise Refused(cause, "Let its removal finish, or pass --force.")
            await installation.refuse_while_removing(cluster.kube)
        # Machines are released first, so that --force works when the workload cluster is down.
        for machine in held:
            await management_of(cluster).annotate(machine, annotations)
            print(f"released {machine}")
        async for line in installation.uninstall(cluster.kube):
            print(line)
        print("Offramp is uninstalled. No machine was touched.")
