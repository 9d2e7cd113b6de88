#!/bin/sh
# Makes a cluster of one member from a survivor's data, as an operator would who has rehearsed it.
# The bed's etcd has no etcdutl, and cannot bump its revision.
set -eu
name=$1 peer=https://$2:2380
ssh "$name" sh -eu <<STEPS
mkdir /srv/manifests
mv /etc/kubernetes/manifests/*.yaml /srv/manifests
while pidof etcd kube-apiserver kube-controller-manager kube-scheduler >/dev/null; do sleep 0.1; done
mv /var/lib/etcd /var/lib/etcd.old
/opt/cache/etcd/bin/etcdctl snapshot restore /var/lib/etcd.old/member/snap/db --skip-hash-check \
  --data-dir /var/lib/etcd --name $name --initial-cluster $name=$peer \
  --initial-advertise-peer-urls $peer --initial-cluster-token restored
mv /srv/manifests/*.yaml /etc/kubernetes/manifests
STEPS
