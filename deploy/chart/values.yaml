image:
  repository: offramp  # Build the Dockerfile, and push it to a registry of yours.
  tag: ""  # By default, the chart's version.
  pullPolicy: IfNotPresent
  pullSecrets: []

# This is offramp.yaml. The chart adds the providers `pod` and `ssh`, and etcd's access, from the
# values below. What you write here wins.
config:
  authorization: Cluster
# Scripts for hooks and providers, by name. They lie beside offramp.yaml, and can be run.
files: {}

# The provider `pod`, which reaches hosts through privileged pods in kube-system. That is root on
# every node. It is the default provider, unless there is ssh.
pod:
  enabled: true
  image: busybox  # It needs sh and nsenter.
  # A pod that sleeps on each node. Without it, each question to a host starts a pod of its own.
  standby: true
  options: {}  # More keys for the provider, such as kubeadmArgs.

# The provider `ssh`. It is on if there is a key.
ssh:
  privateKey: ""  # Pass it with --set-file, or name a Secret that has the key `ssh-privatekey`.
  existingSecret: ""
  knownHosts: ""  # Offramp connects to no host whose key is not here.
  config: ""  # More lines for ssh_config.
  options: {}  # More keys for the provider, such as user or spares.

etcd:
  # `exec` runs etcdctl in etcd's pods, which needs no keys, and amounts to root on the control
  # plane. `direct` reads ca.crt, tls.crt and tls.key from the Secret below. Any other value of
  # etcd.access is passed on, and grants nothing.
  access: exec
  secret: etcd-client

rights:
  kubeadm: true  # To read and patch the ConfigMaps kubeadm-config and kubelet-config.
  surge: false  # To start a pod's replacement first. It allows patching any pod.

# Who may use the service through the API server, as lists of RBAC subjects.
viewers: []
operators: []
approvers: []

temporal:
  # With no address, the pod runs Temporal's development server, which its makers do not support
  # in production. With one, there are two replicas and no volume.
  address: ""
  namespace: default
  secret: offramp-temporal  # Its keys become variables, such as TEMPORAL_API_KEY. It is optional.

# The volume of the pod's own Temporal. With neither a class here nor a default one in the
# cluster, it is an emptyDir, which outlasts a reboot but not the pod.
persistence:
  storageClass: ""
  existingClaim: ""
  size: 2Gi

metrics:
  podMonitor: false  # These two need the Prometheus operator.
  alerts: false
  labels: {}

env: []
resources:
  requests: {cpu: 100m, memory: 384Mi}
nodeSelector: {}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
extraVolumes: []
extraVolumeMounts: []
