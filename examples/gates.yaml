# Gates for common storage systems, and for alerts. Copy those that you need into offramp.yaml.
# The service must be allowed to list each kind: see gates-rights.yaml.
# A drain itself closes the first three, so they are asked only before it.
gates:
  - name: ceph
    object: {apiVersion: ceph.rook.io/v1, kind: CephCluster, namespace: rook-ceph}
    jsonPath: .status.ceph.health
    equals: HEALTH_OK
    for: 2m  # Rook refreshes this field once a minute.
    once: true
  - name: longhorn
    object: {apiVersion: longhorn.io/v1beta2, kind: Volume, namespace: longhorn-system}
    jsonPath: .status.robustness
    notIn: [degraded, faulted]  # A volume that is detached reads "unknown".
    for: 1m
    once: true
  - name: postgres
    object: {apiVersion: postgresql.cnpg.io/v1, kind: Cluster}  # In every namespace.
    jsonPath: .status.phase
    equals: Cluster in healthy state
    for: 30s
    once: true
  - name: alerts
    prometheus:
      url: http://prometheus.monitoring:9090
      query: ALERTS{severity="critical", alertstate="firing"}
