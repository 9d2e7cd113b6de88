# Lets the service read the objects that gates.yaml names.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: offramp-gates}
rules:
  - {apiGroups: [ceph.rook.io], resources: [cephclusters], verbs: [list]}
  - {apiGroups: [longhorn.io], resources: [volumes], verbs: [list]}
  - {apiGroups: [postgresql.cnpg.io], resources: [clusters], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: offramp-gates}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: offramp-gates}
subjects: [{kind: ServiceAccount, name: offramp, namespace: offramp}]
