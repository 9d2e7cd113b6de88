"""`install` and `uninstall`."""

import yaml

from offramp.cli.where import Where
from offramp.files.settings import load_settings
from offramp.kube import install as installation
from offramp.model.cluster_api import ABORTED, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK
from offramp.model.errors import Refused
from offramp.site import Site


async def install(where: Where, show: bool) -> None:
    if show:
        print(yaml.safe_dump_all(installation.manifests(), sort_keys=False), end="")
        return
    async with Site.open(load_settings(*where.cluster)) as site:
        async for line in installation.install(site.kube):
            print(line)


async def uninstall(where: Where, force: bool) -> None:
    async with Site.open(load_settings(*where.cluster)) as site:
        # Before the workload cluster, which may no longer answer.
        if management := site.management:
            for machine in await management.machines(management.fresh):
                ours = dict.fromkeys((PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK, ABORTED))
                if not ours.keys() & machine.annotations.keys():
                    continue
                if machine.deleted and not force:
                    raise Refused(
                        f"{machine} is being deleted, and would go on without us",
                        "Let its removal finish, or pass --force.",
                    )
                await management.annotate(machine, ours)
                print(f"released {machine}")
        async for line in installation.uninstall(site.kube, force):
            print(line)
        print("Offramp is uninstalled. No machine was touched.")
