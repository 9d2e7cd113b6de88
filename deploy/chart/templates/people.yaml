apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: offramp-connect, namespace: {{ .Release.Namespace }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
{{- range $role, $subjects := dict "viewer" .Values.viewers "operator" .Values.operators "approver" .Values.approvers }}
{{- if $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: offramp-{{ $role }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: offramp-{{ $role }}}
subjects: {{ toJson $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: offramp-{{ $role }}, namespace: {{ $.Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: offramp-connect}
subjects: {{ toJson $subjects }}
{{- end }}
{{- end }}
