#!/bin/sh
# A careful operator's removal of the etcd leader's machine, with no surprises to handle.
# etcdctl 3.4 cannot move leadership with its keys in variables, so they are flags.
set -eu
etcd() { etcdctl --cacert="$CA" --cert="$CERT" --key="$KEY" "$@"; }
provider() { printf '{"action": "%s", "node": "%s", "providerID": ""}\n' "$1" "$NODE" | "$PYTHON" -IS "$PROVIDER" "$CLOUD"; }

etcd --endpoints="$SURVIVOR" endpoint health --cluster
etcd --endpoints="$VICTIM" move-leader "$SURVIVOR_ID"
kubectl drain "$NODE" --ignore-daemonsets
etcd --endpoints="$SURVIVOR" endpoint status --cluster
etcd --endpoints="$SURVIVOR" member remove "$VICTIM_ID"
etcd --endpoints="$SURVIVOR" member list
provider destroy
provider status
kubectl delete node "$NODE"
