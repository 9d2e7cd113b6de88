# Lets the worker run etcdctl in etcd's pods. RBAC cannot narrow that to one program, or to pods
# whose names change with their machines, so this amounts to root on the control plane.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: offramp-etcd-exec
  namespace: kube-system
  labels:
    app.kubernetes.io/name: offramp
rules:
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]  # A WebSocket starts as a GET, and newer servers also ask for create.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: offramp-etcd-exec
  namespace: kube-system
  labels:
    app.kubernetes.io/name: offramp
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: offramp-etcd-exec
subjects:
  - kind: ServiceAccount
    name: offramp
    namespace: offramp
