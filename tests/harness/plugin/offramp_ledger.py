"""A provider in a package of its own. It writes down each machine that it is to destroy."""

from pathlib import Path

from offramp.model.provider import DESTROY, ProviderConfig
from offramp.model.reply import Reply
from offramp.providers.provider import Provider


class LedgerConfig(ProviderConfig):
    ledger_file: Path

    def can(self, action):
        return action == DESTROY

    def build(self, context):
        return Ledger(self.ledger_file)


class Ledger(Provider):
    def __init__(self, path):
        self._path = path

    async def start(self, action):
        with self._path.open("a") as ledger:
            ledger.write(f"{action.name} {action.machine.node}\n")
        return Reply("done", "it is written down")
