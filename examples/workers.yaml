apiVersion: offramp.dev/v1alpha1
kind: NodeGroup
metadata:
  name: workers
spec:
  role: Worker
  selector:
    matchLabels:
      example.com/pool: general
  replicas: 6
  version: v1.34.3
  provider: cloud
  template:  # Handed to the provider. Changing it replaces every machine.
    cpus: 8
    memoryGiB: 32
  zones: [a, b, c]
  rollout:
    maxSurge: 25%
    maxUnavailable: 0
    minReady: 30s
  deletion:
    drainTimeout: 1h
    onDrainTimeout: Force  # After the hour, pods are deleted whatever their budgets say.
    volumeDetachTimeout: 10m
    onNodeDelete: true  # `kubectl delete node` becomes a safe removal.
