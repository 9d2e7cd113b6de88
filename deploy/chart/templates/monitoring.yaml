{{- if .Values.metrics.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: offramp, namespace: {{ .Release.Namespace }}, labels: {{ toJson .Values.metrics.labels }}}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: offramp}}
  podMetricsEndpoints: [{port: metrics}]
{{- end }}
{{- if .Values.metrics.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: offramp, namespace: {{ .Release.Namespace }}, labels: {{ toJson .Values.metrics.labels }}}
spec: {{ .Files.Get "alerts.yaml" | fromYaml | toJson }}
{{- end }}
