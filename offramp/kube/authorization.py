"""What `authorization: Cluster` needs: two kinds, people's roles, and an admission policy."""

from offramp.kube import crd
from offramp.kube.resources import APPROVALS, GRANTS, POLICIES
from offramp.kube.rights import READ_KUBEADM_CONFIG, RIGHTS, Right
from offramp.model.base import Json
from offramp.model.group import API_GROUP

POLICY = "offramp-grants"
_RBAC = "rbac.authorization.k8s.io"


def manifests(namespace: str = "offramp") -> list[Json]:
    kinds = (GRANTS, APPROVALS)
    rights = (*RIGHTS, READ_KUBEADM_CONFIG, *(Right(kind, "get list", "") for kind in kinds))
    reads = [
        right.rule() | {"verbs": verbs}
        for right in rights
        if (verbs := [verb for verb in right.verbs.split() if verb in ("get", "list", "watch")])
    ]
    uses = [Right(kind, "get list delete", "").rule() for kind in kinds]
    uses.append(Right(GRANTS, "create", "start what an object asks for").rule())
    uses += [Right(kind, "patch", "", subresource="status").rule() for kind in kinds]
    roles = {
        "offramp-viewer": reads,
        "offramp-operator": [*reads, Right(GRANTS, "create", "").rule()],
        "offramp-approver": [*reads, Right(APPROVALS, "create", "").rule()],
        POLICY: uses,
    }
    created = {"apiGroups": [API_GROUP], "apiVersions": ["*"], "operations": ["CREATE"]}
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [created | {"resources": [k.plural for k in kinds]}]},
        "validations": [
            {
                "expression": "object.spec.by == request.userInfo.username",
                "message": "spec.by must be the user who writes it",
            }
        ],
    }
    return [
        crd.grant_definition("Grant"),
        crd.grant_definition("Approval"),
        *(
            _object(f"{_RBAC}/v1", "ClusterRole", name, rules=rules)
            for name, rules in roles.items()
        ),
        _object(
            f"{_RBAC}/v1",
            "ClusterRoleBinding",
            POLICY,
            roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": POLICY},
            subjects=[{"kind": "ServiceAccount", "name": "offramp", "namespace": namespace}],
        ),
        _object(POLICIES.api, "ValidatingAdmissionPolicy", POLICY, spec=policy),
        _object(
            POLICIES.api,
            "ValidatingAdmissionPolicyBinding",
            POLICY,
            spec={"policyName": POLICY, "validationActions": ["Deny"]},
        ),
    ]


def _object(api: str, kind: str, name: str, **body: object) -> Json:
    metadata = {"name": name, "labels": {"app.kubernetes.io/name": "offramp"}}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **body}
