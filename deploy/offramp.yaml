# With no kubeconfig, the worker uses its ServiceAccount. With no `cluster`, the name comes from
# kube-system's UID, as it does for a command that is run without a configuration.
etcd:
  # The files are the optional Secret etcd-client. Only control-plane removals need them.
  # With the etcd-exec component, write `access: exec` and create no Secret.
  access: direct
  caFile: /etc/etcd-client/ca.crt
  certFile: /etc/etcd-client/tls.crt
  keyFile: /etc/etcd-client/tls.key
