#!/bin/sh
# One of an operator's parallel loops. It drains, reboots and uncordons each node that it is given.
set -eu
boot_id() { kubectl get node "$1" -o 'jsonpath={.status.nodeInfo.bootID}'; }

for node; do
  before=$(boot_id "$node")
  kubectl drain "$node" --ignore-daemonsets
  printf '{"action": "reboot", "node": "%s", "providerID": ""}\n' "$node" | "$PYTHON" -IS "$PROVIDER" "$CLOUD"
  while [ "$(boot_id "$node")" = "$before" ]; do sleep 1; done
  kubectl wait --for=condition=Ready "node/$node"
  kubectl uncordon "$node"
done
