# `make manifests` writes this file.
# For kubeadm clusters. Offramp reads this ConfigMap to refuse the removal of the machine
# that is the controlPlaneEndpoint, and patches it to set the version at which a
# control-plane machine joins. Whoever may patch it also chooses its images and flags.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: offramp-kubeadm
  labels:
    app.kubernetes.io/name: offramp
  namespace: kube-system
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  resourceNames:
  - kubeadm-config
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - patch
  resourceNames:
  - kubeadm-config
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  - patch
  resourceNames:
  - kubelet-config
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: offramp-kubeadm
  labels:
    app.kubernetes.io/name: offramp
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: offramp-kubeadm
subjects:
- kind: ServiceAccount
  name: offramp
  namespace: offramp
