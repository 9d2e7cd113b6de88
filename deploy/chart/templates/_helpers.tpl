{{- define "offramp.hasSsh" -}}
{{- if or .Values.ssh.privateKey .Values.ssh.existingSecret }}true{{ end -}}
{{- end }}

{{- define "offramp.config" -}}
{{- $providers := dict }}
{{- $config := dict "etcd" (dict "access" .Values.etcd.access) }}
{{- if eq .Values.etcd.access "direct" }}
{{- $_ := merge $config.etcd (dict "caFile" "/etc/etcd-client/ca.crt" "certFile" "/etc/etcd-client/tls.crt" "keyFile" "/etc/etcd-client/tls.key") }}
{{- end }}
{{- if .Values.pod.enabled }}
{{- $_ := set $providers "pod" (merge (dict "type" "pod" "image" .Values.pod.image) .Values.pod.options) }}
{{- $_ := set $config "defaultProvider" "pod" }}
{{- end }}
{{- if include "offramp.hasSsh" . }}
{{- $_ := required "ssh.knownHosts must have your hosts' keys, such as ssh-keyscan prints" .Values.ssh.knownHosts }}
{{- $_ := set $providers "ssh" (merge (dict "type" "ssh") .Values.ssh.options) }}
{{- $_ := set $config "defaultProvider" "ssh" }}
{{- end }}
{{- /* As the only provider it does the work on hosts, and a removal must still name it. */}}
{{- if eq (len (merge (dict) $providers (.Values.config.providers | default dict))) 1 }}
{{- $_ := unset $config "defaultProvider" }}
{{- end }}
{{- $_ := set $config "providers" $providers }}
{{- toYaml (mergeOverwrite $config (deepCopy .Values.config)) }}
{{- end }}

{{- /* Without a cluster to look at, as under `helm template`, it takes a claim. */}}
{{- define "offramp.claim" -}}
{{- $wanted := or .Values.persistence.storageClass (not (lookup "v1" "Namespace" "" "kube-system")) (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "offramp") }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- if eq (dig "metadata" "annotations" "storageclass.kubernetes.io/is-default-class" "" .) "true" }}{{ $wanted = true }}{{ end }}
{{- end }}
{{- if not .Values.temporal.address }}{{ .Values.persistence.existingClaim | default (ternary "offramp" "" (not (not $wanted))) }}{{ end -}}
{{- end }}
