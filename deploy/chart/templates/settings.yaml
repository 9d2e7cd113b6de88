{{- $config := include "offramp.config" . | fromYaml }}
apiVersion: v1
kind: ConfigMap
metadata: {name: offramp, namespace: {{ .Release.Namespace }}}
data: {{ merge (dict "offramp.yaml" (include "offramp.config" .)) .Values.files | toJson }}
---
# Commands find the service by this.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: offramp-service
  namespace: kube-system
  annotations:
    offramp.dev/service: {{ dict "namespace" .Release.Namespace "selector" "app.kubernetes.io/name=offramp" "cluster" ($config.cluster | default "") "authorization" ($config.authorization | default "Claimed") "temporalNamespace" (ternary "default" .Values.temporal.namespace (not .Values.temporal.address)) "temporalUi" ($config.temporalUi | default "") "hostImage" .Values.pod.image "hasOwnTemporal" (not .Values.temporal.address) | toJson | quote }}
{{- if .Values.temporal.address }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: offramp-environment, namespace: {{ .Release.Namespace }}}
data:
  TEMPORAL_ADDRESS: {{ .Values.temporal.address | quote }}
  TEMPORAL_NAMESPACE: {{ .Values.temporal.namespace | quote }}
{{- end }}
{{- if and (include "offramp.claim" .) (not .Values.persistence.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: offramp, namespace: {{ .Release.Namespace }}}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ .Values.persistence.size }}}}
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
{{- end }}
{{- if include "offramp.hasSsh" . }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: offramp-ssh, namespace: {{ .Release.Namespace }}}
data:
  known_hosts: {{ printf "%s\n" .Values.ssh.knownHosts | quote }}
  offramp.conf: {{ printf "IdentityFile /etc/ssh/ssh_config.d/key\nUserKnownHostsFile /etc/ssh/ssh_config.d/known_hosts\nUpdateHostKeys no\n%s\n" .Values.ssh.config | quote }}
{{- end }}
{{- if and .Values.ssh.privateKey (not .Values.ssh.existingSecret) }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/ssh-auth
metadata: {name: offramp-ssh, namespace: {{ .Release.Namespace }}}
data:
  # ssh refuses a key with Windows line endings, or with none at its end.
  ssh-privatekey: {{ printf "%s\n" (.Values.ssh.privateKey | replace "\r" "" | trim) | b64enc }}
{{- end }}
