#!/usr/bin/env python3
"""A provider's `status`, `powerOff` and `powerOn`, through each machine's Redfish service.

Usage: redfish.py SETTINGS.json
"""

import base64
import json
import ssl
import sys
import urllib.error
import urllib.request
import uuid
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from protocol import Failed, Json, NotYet, answer, load

# For each action: the ResetType to ask for, the PowerState on the way, and the one at the end.
RESETS = {"powerOff": ("ForceOff", "PoweringOff", "Off"), "powerOn": ("On", "PoweringOn", "On")}


class System:
    """A ComputerSystem resource."""

    def __init__(self, settings: Json, node: str) -> None:
        if node not in settings["systems"]:
            raise Failed(f"{node} is not among the systems in {sys.argv[1]}")
        self.url, self._node = settings["systems"][node], node
        if urlsplit(self.url).scheme != "https":
            raise Failed(f"the URL of {node} must start with https://, as it carries a password")
        password = Path(settings["passwordFile"]).read_text().rstrip("\r\n")
        self._login = base64.b64encode(f"{settings['user']}:{password}".encode()).decode()
        self._tls = ssl.create_default_context(cafile=settings.get("caFile"))

    def request(self, url: str, body: Json | None = None) -> bytes:
        if urlsplit(url)[:2] != urlsplit(self.url)[:2]:
            raise Failed(f"the Redfish service of {self._node} points to another host")
        request = urllib.request.Request(url, json.dumps(body).encode() if body else None)
        request.add_header("Content-Type", "application/json")
        request.add_unredirected_header("Authorization", f"Basic {self._login}")
        try:
            with urllib.request.urlopen(request, timeout=15, context=self._tls) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            raise Failed(f"the Redfish service of {self._node} answered {error.code}") from None
        except OSError as error:
            why = getattr(error, "reason", error)
            raise Failed(f"the Redfish service of {self._node} did not answer: {why}") from None


def is_same_machine(system: Json, system_uuid: str) -> bool:
    """Firmware disagrees about the byte order of a UUID's first three fields."""
    try:
        theirs, ours = uuid.UUID(system.get("UUID") or ""), uuid.UUID(system_uuid)
    except ValueError:
        return False
    return ours.bytes in (theirs.bytes, theirs.bytes_le)


def handle(request: Json) -> Json:
    node, action = request["node"], request["action"]
    system = System(load(Path(sys.argv[1])), node)
    found = json.loads(system.request(system.url))
    if not is_same_machine(found, request["systemUUID"]):
        raise Failed(f"the system that is listed for {node} does not have that Node's system UUID")
    state = found.get("PowerState")
    if action == "status":
        if state not in ("On", "Off", "PoweringOn", "PoweringOff", "Paused"):
            raise Failed(f"the Redfish service of {node} does not know its power state")
        return {"state": "off" if state == "Off" else "running"}
    if action not in RESETS:
        raise Failed(f"Redfish cannot {action} a machine")
    reset, on_the_way, wanted = RESETS[action]
    if state == wanted:
        return {}
    if state != on_the_way:
        target = found["Actions"]["#ComputerSystem.Reset"]["target"]
        system.request(urljoin(system.url, target), {"ResetType": reset})
    raise NotYet(f"{node} is not {wanted.lower()} yet")


if __name__ == "__main__":
    answer(handle)
