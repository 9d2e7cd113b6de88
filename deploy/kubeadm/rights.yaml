# For kubeadm clusters. Offramp reads this ConfigMap to refuse the removal of the machine that is the
# controlPlaneEndpoint, and patches it to set the version at which a control-plane machine joins.
# Whoever may patch it also chooses that machine's images and flags.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: offramp-kubeadm
  namespace: kube-system
  labels:
    app.kubernetes.io/name: offramp
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: offramp-kubeadm
  namespace: kube-system
  labels:
    app.kubernetes.io/name: offramp
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: offramp-kubeadm
subjects:
  - kind: ServiceAccount
    name: offramp
    namespace: offramp
