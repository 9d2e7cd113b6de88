apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Set no `namespace` here: install.yaml has Roles that belong in other namespaces.
resources:
  - install.yaml
  - worker.yaml

# Enable `kubeadm` on any kubeadm cluster whose control-plane machines Offramp will remove. The others
# are for `access: exec`, the `pod` provider and surging. Read each one's rights.yaml first.
# components:
#   - kubeadm
#   - etcd-exec
#   - host-pods
#   - surge

images:
  - name: offramp
    newName: registry.example/offramp  # Build the Dockerfile, and push it to a registry of yours.
    newTag: 0.3.0

# Generated names carry a hash, so that an edit restarts the workers.
configMapGenerator:
  - name: offramp
    namespace: offramp
    files:
      - offramp.yaml
  - name: offramp-environment
    namespace: offramp
    literals:
      - TEMPORAL_ADDRESS=temporal-frontend.temporal.svc:7233
      - TEMPORAL_NAMESPACE=default
