"""Activities that do nothing, and answer as a test tells them to."""

import asyncio
import itertools
from typing import get_type_hints

from temporalio import activity
from temporalio.exceptions import ApplicationError

from activities.runtime.messages import WorkerSettings
from offramp.model.blocker import Blocker, fingerprint
from offramp.model.claim import Claim
from offramp.model.maintenance import MaintenanceRequest, MaintenanceState, Work
from offramp.model.node import Machine, RemovalRequest, Victim
from offramp.temporal.handle import Operation

_names = itertools.count()


class Fakes:
    """By default every activity is done at once."""

    def __init__(self, session):
        self.session = session
        self.name = f"node-{next(_names)}"
        self.settings = WorkerSettings()
        self.answers = {}
        """By activity name: the fields of its result, or a function from its input to them."""
        self.inputs = []
        self.running = []

    @property
    def order(self):
        """The activities that ran. One that was started again is listed once."""
        names = (name for name, _ in self.inputs if name != "publish-events")
        return [name for name, _ in itertools.groupby(names)]

    def last_input(self, name):
        return [params for each, params in self.inputs if each == name][-1]

    def block(self, name, kind="api", blocker="it"):
        self.answers[name] = {"blockers": [Blocker(kind=kind, name=blocker, message="not yet")]}

    def unblock(self, name):
        del self.answers[name]

    def end(self, name, state, message):
        def raise_it(_):
            raise ApplicationError(message, type=state, non_retryable=True)

        self.answers[name] = raise_it

    def admit(self, role="ControlPlane", hooks=None, claim=None, **victim):
        fields = {"node_uid": "uid", "provider": "metal"}
        fields |= {"member_id": "e1"} if role == "ControlPlane" else {}
        machine = Machine(node=self.name, role=role)
        victim = Victim(target=self.name, machine=machine, **fields | victim)
        claim = Claim(operation_id="op", victim=victim, **claim or {})
        self.answers["admit"] = {"done": True, "claim": claim, "hooks": hooks or {}}

    async def start(self, request):
        return Operation(self.session, await self.session.start(request, None))

    async def remove(self, **request):
        if "admit" not in self.answers:
            self.admit()
        return await self.start(RemovalRequest(cluster="test", target=self.name, **request))

    async def maintain(self, action="reboot", reboot="Always", role="ControlPlane", **claim):
        work = Work(action=action, reboot=reboot)
        self.admit(
            role,
            claim={"purpose": "maintenance", "maintenance": MaintenanceState(work=work), **claim},
        )
        self.answers["admit-maintenance"] = self.answers.pop("admit")
        return await self.start(MaintenanceRequest(cluster="test", target=self.name, work=work))

    async def run(self, definition, params):
        """Like a real activity, it returns only when it has something new to say."""
        self.inputs.append((definition.name, params))
        self.running.append(definition.name)
        try:
            while True:
                answer = self.answers.get(definition.name, {"done": True})
                fields = answer(params) if callable(answer) else answer
                result = definition.result_type(**fields, settings=self.settings)
                is_new = fingerprint(result.blockers) != params.envelope.known_blockers
                if result.is_urgent or (fields and is_new):
                    return result
                activity.heartbeat()
                await asyncio.sleep(0.02)
        finally:
            self.running.remove(definition.name)


def faked(definition, current):
    """`current` gives the Fakes of the test that is running."""

    async def function(params):
        return await current().run(definition, params)

    function.__annotations__ = get_type_hints(definition.function)
    return activity.defn(name=definition.name)(function)
