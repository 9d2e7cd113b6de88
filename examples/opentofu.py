#!/usr/bin/env python3
"""A provider that adds and drops keys of an OpenTofu module's `machines`: opentofu.py FOLDER

Whatever belongs to one machine lives under module.machine["NAME"]. Each plan is read before
it is applied, and the plan that was read is the one applied.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from protocol import Failed, Json, answer, load, locked, save

MACHINES = Path("machines.auto.tfvars.json")
OURS = Path(".offramp")
SEEN, WANTED, PLAN, LOG = (OURS / name for name in ("seen", "wanted.tfvars.json", "plan", "log"))


def tofu(*arguments: str, lock: int | None = None) -> bytes:
    """Given the lock, it outlives this call: an apply that is killed forgets what it made."""
    with LOG.open("wb") as log:
        done = subprocess.run(
            ["tofu", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if lock is None else log,
            stderr=log,
            env=os.environ | {"TF_INPUT": "0", "TF_IN_AUTOMATION": "1"},
            pass_fds=() if lock is None else (lock,),
            start_new_session=lock is not None,
        )
    if done.returncode:
        kept = LOG.replace(OURS / "failure.log").absolute()
        raise Failed(f"tofu {arguments[0]} exited with status {done.returncode}; see {kept}")
    return done.stdout


def belongs_to(node: str, address: str) -> bool:
    return address.startswith(f"module.machine[{json.dumps(node)}].")


def addresses(module: Json) -> Iterator[str]:
    yield from (resource["address"] for resource in module.get("resources", []))
    for child in module.get("child_modules", []):
        yield from addresses(child)


def in_state(node: str) -> bool:
    root = json.loads(tofu("show", "-json")).get("values", {}).get("root_module", {})
    return any(belongs_to(node, address) for address in addresses(root))


def objections(plan: Json, node: str, action: str) -> Iterator[str]:
    for resource in plan.get("resource_changes", []):
        address, actions = resource["address"], set(resource["change"]["actions"])
        ours = belongs_to(node, address)
        if actions <= {"no-op", "read", "update"}:
            continue
        if actions == {"create"}:
            # Another machine would come into being with no rollout waiting for it.
            if address.startswith("module.machine[") and not (ours and action == "create"):
                yield f"create {address}"
        elif not (ours and action == "destroy" and actions == {"delete"}):
            yield f"{'replace' if 'create' in actions else '/'.join(sorted(actions))} {address}"


def apply(machines: Json, request: Json, lock: int) -> None:
    node, action = request["node"], request["action"]
    save(SEEN, {"names": sorted({*seen(), node})})
    save(WANTED, {"machines": machines})
    tofu("plan", f"-var-file={WANTED}", f"-out={PLAN}", "-lock-timeout=5m")
    if found := list(objections(json.loads(tofu("show", "-json", str(PLAN))), node, action)):
        raise Failed(f"refused to {action} {node}: the plan would also {', '.join(found)}")
    # Apply reads the variables again, and would find that MACHINES disagrees with the plan.
    tofu("apply", f"-var-file={WANTED}", "-lock-timeout=5m", str(PLAN), lock=lock)
    if in_state(node) != (action == "create"):
        raise Failed(f"tofu apply succeeded, but did not {action} {node}")
    save(MACHINES, {"machines": machines})


def seen() -> list[str]:
    return list(load(SEEN)["names"]) if SEEN.exists() else []


def handle(request: Json, lock: int) -> Json:
    node, action, machines = request["node"], request["action"], load(MACHINES)["machines"]
    if action == "create":
        machine = {key: request[key] for key in ("role", "version", "zone", "operationId")}
        machine["template"] = json.dumps(request.get("template", {}), sort_keys=True)
        if machines.setdefault(node, machine).get("operationId") != request["operationId"]:
            raise Failed(f"{node} already exists, from another operation")
        apply(machines, request, lock)
        return {"message": f"created {node}"}
    listed, exists = node in machines, in_state(node)
    if not listed and not exists:
        # A machine that this module never had may well be running.
        if node not in seen():
            raise Failed(f"{node} is not one of this module's machines")
        return {"state": "absent"}
    if action == "status":
        return {"state": "running" if listed and exists else "unknown"}
    machines.pop(node, None)
    apply(machines, request, lock)
    return {"message": f"destroyed {node}"}


def main(request: Json) -> Json:
    if request["action"] not in ("create", "destroy", "status") or not request["node"]:
        raise Failed("the request needs a node, and the action create, destroy or status")
    os.chdir(sys.argv[1])
    OURS.mkdir(exist_ok=True)
    with locked(OURS / "lock", wait=request["action"] != "status") as lock:
        try:
            return handle(request, lock)
        finally:
            PLAN.unlink(missing_ok=True)  # It holds the module's secrets.


if __name__ == "__main__":
    answer(main)
