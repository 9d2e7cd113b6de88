{{- $own := not .Values.temporal.address }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: offramp
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: offramp
spec:
  {{- if $own }}
  replicas: 1
  strategy: {type: Recreate}
  {{- else }}
  replicas: 2
  strategy:
    # A third pod could not be placed on a cluster with two schedulable nodes.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: offramp
  template:
    metadata:
      labels:
        app.kubernetes.io/name: offramp
        {{- if $own }}
        # Its volume may be local to its node, so it stays there through a drain and a reboot.
        cluster.x-k8s.io/drain: skip
        {{- end }}
      annotations:
        offramp.dev/settings: {{ list .Values.config .Values.files .Values.pod .Values.ssh .Values.etcd .Values.temporal | toJson | sha256sum | trunc 16 | quote }}
    spec:
      serviceAccountName: offramp
      enableServiceLinks: false  # A Service named temporal would add TEMPORAL_* variables.
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- if or $own .Values.tolerations }}
      tolerations:
        {{- range .Values.tolerations }}
        - {{ toJson . }}
        {{- end }}
        {{- if $own }}
        # A slow reboot must not cost it its pod, and only it can lift its node's cordon.
        - {key: node.kubernetes.io/not-ready, effect: NoExecute, operator: Exists, tolerationSeconds: 1800}
        - {key: node.kubernetes.io/unreachable, effect: NoExecute, operator: Exists, tolerationSeconds: 1800}
        - {key: node.kubernetes.io/unschedulable, effect: NoSchedule, operator: Exists}
        {{- end }}
      {{- end }}
      affinity:
        {{- if $own }}
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node.kubernetes.io/exclude-from-external-load-balancers, operator: NotIn, values: [offramp]}
        {{- else }}
        # Offramp refuses to remove a node that carries all of its workers.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: offramp
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - offramp
            - worker
            - --config=/etc/offramp/offramp.yaml
            - --health-address=0.0.0.0:8080
            - --metrics-address=0.0.0.0:9464
            - {{ ternary "--own-temporal=/var/lib/offramp/temporal" "--relay-temporal" $own }}
          env:
            - name: OFFRAMP_OWN_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- if $own }}
            - {name: XDG_STATE_HOME, value: /var/lib/offramp/state}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          {{- if not $own }}
          envFrom:
            - configMapRef: {name: offramp-environment}
            # TEMPORAL_API_KEY, or the TEMPORAL_TLS_*_DATA variables.
            - secretRef: {name: {{ .Values.temporal.secret }}, optional: true}
          {{- end }}
          ports:
            - {name: health, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/offramp, readOnly: true}
            - {name: etcd-client, mountPath: /etc/etcd-client, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $own }}
            - {name: data, mountPath: /var/lib/offramp}
            {{- end }}
            {{- if include "offramp.hasSsh" . }}
            - {name: ssh, mountPath: /etc/ssh/ssh_config.d, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: offramp, defaultMode: 0555}  # Hooks may be kept in it too.
        - name: etcd-client
          secret: {secretName: {{ .Values.etcd.secret }}, optional: true, defaultMode: 0440}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}  # Keys pass through it.
        {{- if $own }}
        - name: data
          {{- with include "offramp.claim" . }}
          persistentVolumeClaim: {claimName: {{ . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
        {{- if include "offramp.hasSsh" . }}
        - name: ssh
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: offramp-ssh}
              - secret:
                  name: {{ .Values.ssh.existingSecret | default "offramp-ssh" }}
                  items: [{key: ssh-privatekey, path: key}]
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- if not $own }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: offramp
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: offramp
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: offramp
{{- end }}
