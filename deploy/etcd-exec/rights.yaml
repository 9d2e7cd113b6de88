# `make manifests` writes this file.
# Lets the worker run etcdctl in etcd's pods. RBAC cannot narrow that to one program, or
# to pods whose names change with their machines, so this is root on the control plane.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: offramp-etcd-exec
  labels:
    app.kubernetes.io/name: offramp
  namespace: kube-system
rules:
- apiGroups:
  - ''
  resources:
  - pods/exec
  verbs:
  - get
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: offramp-etcd-exec
  labels:
    app.kubernetes.io/name: offramp
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: offramp-etcd-exec
subjects:
- kind: ServiceAccount
  name: offramp
  namespace: offramp
