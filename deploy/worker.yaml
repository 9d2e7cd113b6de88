# `make manifests` writes this file.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: offramp
  namespace: offramp
  labels:
    app.kubernetes.io/name: offramp
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: offramp
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: offramp
  namespace: offramp
  labels:
    app.kubernetes.io/name: offramp
spec:
  replicas: 2
  strategy:
    # A third pod could not be placed on a cluster with two schedulable nodes.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: offramp
  template:
    metadata:
      labels:
        app.kubernetes.io/name: offramp
    spec:
      serviceAccountName: offramp
      enableServiceLinks: false  # A Service named temporal would add TEMPORAL_* variables.
      affinity:
        # Offramp refuses to remove a node that carries all of its workers.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: offramp
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: offramp:0.3.0
          imagePullPolicy: IfNotPresent
          command:
            - offramp
            - worker
            - --config=/etc/offramp/offramp.yaml
            - --health-address=0.0.0.0:8080
            - --metrics-address=0.0.0.0:9464
          env:
            - name: OFFRAMP_OWN_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          envFrom:
            - configMapRef: {name: offramp-environment}
            # TEMPORAL_API_KEY, or the TEMPORAL_TLS_*_DATA variables.
            - secretRef: {name: offramp-temporal, optional: true}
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
          resources: {"requests":{"cpu":"100m","memory":"384Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/offramp, readOnly: true}
            - {name: etcd-client, mountPath: /etc/etcd-client, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: offramp, defaultMode: 0555}  # Hooks may be kept in it too.
        - name: etcd-client
          secret: {secretName: etcd-client, optional: true, defaultMode: 0440}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}  # Keys pass through it.
