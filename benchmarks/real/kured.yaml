# Only for the real bed, where kured may simply be an administrator.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kured, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kured}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: kured, namespace: kube-system}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kured, namespace: kube-system}
spec:
  selector: {matchLabels: {app: kured}}
  template:
    metadata: {labels: {app: kured}}
    spec:
      serviceAccountName: kured
      hostPID: true
      tolerations: [{operator: Exists}]
      volumes: [{name: run, hostPath: {path: /run}}]
      containers:
        - name: kured
          image: localhost/bed/kured:1
          command: [/usr/bin/kured, --period=1m, --reboot-sentinel=/host/run/reboot-required]
          env: [{name: KURED_NODE_ID, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          securityContext: {privileged: true}
          volumeMounts: [{name: run, mountPath: /host/run, readOnly: true}]
