#!/bin/sh
# kubeadm's documented steps, on each machine that it is given. It waits only on conditions.
set -eu
on_host() { ssh "$node" "set -e; $1"; }
install() {
  on_host "apt-mark unhold $*
    apt-get update
    apt-get install --yes $(for each; do printf '%s ' "$each=${VERSION#v}-*"; done)
    apt-mark hold $*"
}
# An API server that restarts breaks off a request.
again() { until kubectl "$@"; do :; done; }

for node; do
  on_host "sed -i 's|/v1\.[0-9]*/|/${VERSION%.*}/|' /etc/apt/sources.list.d/kubernetes.list"
  install kubeadm
  if [ "$node" = "$1" ]; then
    on_host "kubeadm upgrade plan $VERSION ${KUBEADM_ARGS#* }"
    on_host "kubeadm upgrade apply $VERSION --yes $KUBEADM_ARGS"
  else
    on_host "kubeadm upgrade node $KUBEADM_ARGS"
  fi
  again drain "$node" --ignore-daemonsets
  install kubelet kubectl
  on_host "systemctl daemon-reload; systemctl restart kubelet"
  again wait "node/$node" "--for=jsonpath={.status.nodeInfo.kubeletVersion}=$VERSION"
  again wait "node/$node" --for=condition=Ready
  again uncordon "$node"
  case $node in cp-*) again wait pods --namespace=kube-system --selector=tier=control-plane --for=condition=Ready ;; esac
done
