apiVersion: offramp.dev/v1alpha1
kind: NodeGroup
metadata:
  name: control-plane
spec:
  role: ControlPlane
  selector:
    matchLabels:
      node-role.kubernetes.io/control-plane: ""
  replicas: 3
  version: v1.34.3
  provider: pool
  rollout:
    maxSurge: 1  # The pool needs one spare host for this.
    maxUnavailable: 0
    minReady: 1m
  deletion:
    drainTimeout: 30m
    onDrainTimeout: Hold  # A person decides whether to override a disruption budget.
