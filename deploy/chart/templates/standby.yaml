{{- if and .Values.pod.enabled .Values.pod.standby (not (include "offramp.hasSsh" .)) }}
# The service asks a host through this pod, which takes one exec and writes nothing to etcd.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: offramp-host, namespace: kube-system}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: offramp-host
      app.kubernetes.io/component: standby
  updateStrategy: {rollingUpdate: {maxUnavailable: 25%}}
  template:
    metadata: {labels: *labels}
    spec:
      hostPID: true
      hostNetwork: true
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: host
          image: {{ .Values.pod.image | quote }}
          imagePullPolicy: IfNotPresent
          command: [sh, -c, "trap exit TERM; while :; do sleep 86400 & wait; done"]
          securityContext: {privileged: true}
          resources: {requests: {cpu: 1m, memory: 4Mi}}
{{- end }}
