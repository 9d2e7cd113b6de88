"""Reading what every pod needs from a node."""

from collections import Counter

from offramp.kube import parse
from offramp.kube.resources import PODS
from offramp.kube.watch import Scope
from offramp.model.base import Json
from offramp.model.quantities import amounts
from offramp.model.scheduling import Needs, Toleration

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def needs(raw: Json) -> Needs:
    spec = raw["spec"]
    terms = (
        spec.get("affinity", {})
        .get("nodeAffinity", {})
        .get(_REQUIRED, {})
        .get("nodeSelectorTerms", ())
    )
    ports = (port for container in spec["containers"] for port in container.get("ports", ()))
    return Needs(
        parse.pod(raw),
        requests=_requests(spec),
        node_selector=spec.get("nodeSelector", {}),
        affinity=tuple(map(parse.node_term, terms)),
        tolerations=tuple(map(_toleration, spec.get("tolerations", ()))),
        host_ports=frozenset(
            f"{p['hostPort']}/{p.get('protocol')}" for p in ports if p.get("hostPort")
        ),
        priority=spec.get("priority", 0),
        unmodelled=_unmodelled(spec, terms),
    )


def _requests(spec: Json) -> dict[str, int]:
    """Sidecars run beside everything that starts after them. Other init containers run alone."""

    def of(holder: Json) -> Counter[str]:
        return Counter(amounts(holder.get("resources", {}).get("requests", {})))

    running, peak = Counter[str](), Counter[str]()
    for container in spec.get("initContainers", ()):
        peak |= running + of(container)
        if container.get("restartPolicy") == "Always":
            running += of(container)
    total = Counter({**(peak | sum(map(of, spec["containers"]), running)), **of(spec)})
    return dict(total + Counter(amounts(spec.get("overhead", {})))) | {"pods": 1000}


def _toleration(raw: Json) -> Toleration:
    value = None if raw.get("operator") == "Exists" else raw.get("value", "")
    return Toleration(raw.get("key", ""), value, raw.get("effect", ""))


def _unmodelled(spec: Json, terms: list[Json]) -> str:
    affinity, spread = spec.get("affinity", {}), spec.get("topologySpreadConstraints", ())
    operators = {each["operator"] for term in terms for each in term.get("matchExpressions", ())}
    constraints = {
        "pod affinity": affinity.get("podAffinity", {}).get(_REQUIRED),
        "pod anti-affinity": affinity.get("podAntiAffinity", {}).get(_REQUIRED),
        "topology spread": any(each["whenUnsatisfiable"] == "DoNotSchedule" for each in spread),
        "Gt and Lt in node affinity": operators & {"Gt", "Lt"},
        "resource claims": spec.get("resourceClaims"),
        "other schedulers": spec.get("schedulerName", "default-scheduler") != "default-scheduler",
    }
    return next((name for name, is_used in constraints.items() if is_used), "")


ALL_NEEDS = Scope(
    PODS, needs, fields="status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!="
)
