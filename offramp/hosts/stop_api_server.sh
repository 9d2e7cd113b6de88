# Waits on a control-plane host, as root, until its etcd member has been removed, and then stops
# its API server. Offramp cannot say when, since this host is cut off from the API by then.
#
# Offramp puts these variables in front:
#
#   UNIT   the systemd unit that runs the API server; or empty if that is a static pod of kubeadm's
#   DATA   for k3s and RKE2, etcd's folder
#   READY  a file to create once it is waiting

PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH
MANIFEST=/etc/kubernetes/manifests/kube-apiserver.yaml
REMOVED='the member has been permanently removed from the cluster'

fail() { printf 'offramp reason %s\n' "$1"; exit 1; }
pids_of() { grep -lx "$1" /proc/[0-9]*/comm 2>/dev/null | cut -d / -f 3; }

# After SIGTERM it would keep its connections for a minute, and those are the harm.
kill_api_server() { for pid in $(pids_of kube-apiserver); do kill -KILL "$pid"; done; }

was_removed() {
    if [ -n "$DATA" ]; then
        [ -e "$DATA/tombstone" ]
    elif [ -n "$UNIT" ]; then
        journalctl --unit "$UNIT" --since "@$began" --output cat | grep -qF "$REMOVED"
    else
        find /var/log/pods/kube-system_etcd-* -name '*.log' -newer "$READY" \
            -exec grep -lF "$REMOVED" {} + | grep -q .
    fi
}

stop_for_good() {
    if [ -n "$UNIT" ]; then
        systemctl disable --now --no-block "$UNIT" && kill_api_server && systemctl stop "$UNIT"
    else
        mkdir -p /var/lib/offramp && mv $MANIFEST /var/lib/offramp/
    fi
    kill_api_server
}

rm -f "$READY"
began=$(date +%s) etcd=$(pids_of etcd)
[ -n "$UNIT" ] || [ -e $MANIFEST ] || fail "the host has no $MANIFEST"
[ -z "$UNIT" ] || systemctl is-active --quiet "$UNIT" || fail "the host does not run the unit $UNIT"
[ -z "$DATA" ] || [ -d "$DATA" ] || fail "the host has no folder $DATA"
[ -n "$DATA$etcd" ] || fail "no etcd runs on the host"
touch "$READY" || fail "$READY cannot be written"

has_ended=$DATA
until [ -n "$has_ended" ] && was_removed; do
    # An etcd that has ended may only have crashed. Then the API server is started again, and its
    # clients have moved to the others, where they are better off.
    # shellcheck disable=SC2086 # There may be several.
    if [ -n "$etcd" ] && ! kill -0 $etcd 2>/dev/null; then
        kill_api_server
        has_ended=true etcd=
    fi
    etcd=${etcd:-$(pids_of etcd)}
    sleep 0.3
done
stop_for_good
