"""The Redfish example, against a stand-in for a ComputerSystem of DMTF's specification."""

import json
import ssl
import uuid

import pytest
from aiohttp import encode_basic_auth, web

from offramp.lab.pki import Authority
from offramp.model.node import Machine
from tests.files.calling import ask, provider_command
from tests.harness.gateways import serving

UUID = uuid.UUID("38947555-7742-3448-3784-823347823834")
SYSTEM, RESET = "/redfish/v1/Systems/a", "/redfish/v1/Systems/a/Actions/ComputerSystem.Reset"
PASSWORD = "pä:ss word"


class Service:
    def __init__(self):
        self.state, self.uuid, self.target, self.resets = "On", UUID, RESET, []

    async def handle(self, request):
        if request.headers.get("Authorization") != encode_basic_auth("ops", PASSWORD):
            return web.Response(status=401)
        if (request.method, request.path) == ("POST", RESET):
            self.resets.append(kind := (await request.json())["ResetType"])
            self.state = {"ForceOff": "PoweringOff", "On": "PoweringOn"}[kind]
            return web.Response(status=204)
        assert (request.method, request.path) == ("GET", SYSTEM)
        actions = {"#ComputerSystem.Reset": {"target": self.target}}
        return web.json_response(
            {"UUID": str(self.uuid), "PowerState": self.state, "Actions": actions}
        )


@pytest.fixture
async def service(examples):
    service, authority = Service(), Authority(examples)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    pair = authority.issue("bmc")
    tls.load_cert_chain(pair.cert, pair.key)
    (examples / "password").write_text(f"{PASSWORD}\n")

    async def call(action, node="w-1"):
        machine = Machine(node=node, system_uuid=str(UUID).upper())
        return await ask(examples, provider_command(examples, "pool", action), action, machine)

    async with serving(service.handle, tls) as url:
        settings = {"user": "ops", "passwordFile": "password", "caFile": "ca.crt"}
        settings["systems"] = {"w-1": url + SYSTEM}
        (examples / "redfish.json").write_text(json.dumps(settings))
        service.call = call
        yield service


async def test_a_machine_is_off_only_when_it_has_finished_powering_off(service):
    for action, end in (("powerOff", "Off"), ("powerOn", "On")):
        assert [(await service.call(action)).outcome for _ in range(2)] == ["not-yet"] * 2
        assert (await service.call("status")).fields == {"state": "running"}
        service.state = end
        assert (await service.call(action)).done
        assert ((await service.call("status")).fields == {"state": "off"}) is (end == "Off")
    assert service.resets == ["ForceOff", "On"]


async def test_a_uuid_in_the_other_byte_order_is_the_same_machine(service):
    service.uuid = uuid.UUID(bytes=UUID.bytes_le)
    assert (await service.call("status")).done


@pytest.mark.parametrize(
    ("change", "action", "message"),
    [
        ({"uuid": uuid.UUID(int=1)}, "powerOff", "does not have that Node's system UUID"),
        ({"state": None}, "status", "does not know its power state"),
        ({"target": "http://127.0.0.1/reset"}, "powerOff", "points to another host"),
    ],
)
async def test_a_doubt_changes_nothing_and_is_never_off(service, change, action, message):
    vars(service).update(change)
    reply = await service.call(action)
    assert reply.outcome == "failed" and message in reply.message and service.resets == []


async def test_a_wrong_password_or_certificate_or_an_unlisted_node_is_named(service, examples):
    assert "w-2 is not among the systems" in (await service.call("status", "w-2")).message
    (examples / "password").write_text("wrong")
    assert "answered 401" in (await service.call("status")).message
    Authority(examples)
    assert "certificate verify failed" in (await service.call("status")).message
