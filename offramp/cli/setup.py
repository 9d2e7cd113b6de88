"""`install` and `uninstall`."""

import yaml

from offramp.cli.where import Where
from offramp.files.settings import load_settings
from offramp.kube import install as installation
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
        async for line in installation.uninstall(site.kube, force):
            print(line)
        print("Offramp is uninstalled. No machine was touched.")
