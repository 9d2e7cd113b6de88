# `make manifests` writes this file.
# Lets the worker run privileged pods in kube-system, for the `pod` provider and to stop a
# removed machine's API server. That is root on every node.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: offramp-host-pods
  labels:
    app.kubernetes.io/name: offramp
  namespace: kube-system
rules:
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - create
  - get
  - delete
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
  name: offramp-host-pods
  labels:
    app.kubernetes.io/name: offramp
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: offramp-host-pods
subjects:
- kind: ServiceAccount
  name: offramp
  namespace: offramp
