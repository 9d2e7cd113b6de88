# `make manifests` writes this file.
# Lets a drain start a pod's replacement first, which takes one label off the pod. RBAC
# cannot narrow that to labels, so this also allows changing the image of any pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offramp-surge
  labels:
    app.kubernetes.io/name: offramp
rules:
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: offramp-surge
  labels:
    app.kubernetes.io/name: offramp
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: offramp-surge
subjects:
- kind: ServiceAccount
  name: offramp
  namespace: offramp
