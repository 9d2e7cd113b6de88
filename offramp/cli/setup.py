"""`install` and `uninstall`."""

import yaml

from offramp.cli.where import Where
from offramp.files.settings import load_settings
from offramp.kube import install as installation
from offramp.model.cluster_api import ABORTED, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK
from offramp.model.errors import Refused
from offramp.site import Site
from offramp.survey.owners import management_of


async def install(where: Where, show: bool) -> None:
    if show:
        print(yaml.safe_dump_all(installation.manifests(), sort_keys=False), end="")
        return
    async with Site.open(load_settings(*where.cluster)) as site:
        async for line in installation.install(site.kube):
            print(line)


async def uninstall(where: Where, force: bool) -> None:
    async with Site.open(load_settings(*where.cluster)) as site:
        management = site.management
        ours = dict.fromkeys((PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK, ABORTED))
        machines = await management.machines(management.fresh) if management else []
        held = [machine for machine in machines if ours.keys() & machine.annotations.keys()]
        if not force:
            if dying := [machine for machine in held if machine.deleted]:
                raise Refused(
                    f"{dying[0]} is being deleted, and would go on without us",
                    "Let its removal finish, or pass --force.",
                )
            await installation.refuse_while_removing(site.kube)
        # Before the workload cluster, so that --force frees them even if that no longer answers.
        for machine in held:
            await management_of(site).annotate(machine, ours)
            print(f"released {machine}")
        async for line in installation.uninstall(site.kube):
            print(line)
        print("Offramp is uninstalled. No machine was touched.")
