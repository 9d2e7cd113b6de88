# What is wrong on a host. The answer must not change while the fault stays the same.

do_diagnose() {
    for unit in containerd crio kubelet k0scontroller k0sworker k3s k3s-agent rke2-server rke2-agent; do
        if is_needed "$unit" && ! systemctl is-active --quiet "$unit"; then
            reason=${reason:-"its service $unit does not run$(journalctl --unit "$unit" --boot --lines 40 --output cat 2>/dev/null | last_error)"}
        fi
    done
    [ -z "$(pids_of etcd)" ] || say etcd running
    [ -z "$(pids_of kube-apiserver)" ] || say server running
    why_static_pod_is_down etcd etcd
    why_static_pod_is_down kube-apiserver "API server"
    [ -z "$reason" ] || say reason "$reason"
}

is_needed() {
    [ "$1" = kubelet ] && [ -e /etc/kubernetes/kubelet.conf ] || systemctl is-enabled --quiet "$1" 2>/dev/null
}

why_static_pod_is_down() {
    [ -e "$MANIFESTS/$1.yaml" ] && [ -z "$(pids_of "$1")" ] || return 0
    reason=${reason:-"its $2 does not run$(last_words "$1")"}
}

last_words() {
    # shellcheck disable=SC2012
    log=$(ls -t /var/log/pods/kube-system_"$1"-*/"$1"/*.log 2>/dev/null | head -n 1)
    # The latest start may not have got as far as its error.
    tail -qn 40 "${log%/*}/$(($(basename "${log:-0}" .log) - 1)).log" "$log" 2>/dev/null | cut -d ' ' -f 4- | last_error
}

# Leaves out the times and the places in the source, which differ at each crash.
last_error() {
    grep -aE '^Error:|^flag provided but|^F[0-9]{4} |command failed|"level":"(fatal|panic)"|^Error ' | tail -n 1 |
        sed -E 's/^[EF][0-9]{4} [^]]*\] //; s/^\{.*"msg":"([^"]*)".*"error":"([^"]*)".*/\1: \2/; s/^\{.*"msg":"([^"]*)".*/\1/' |
        cut -c 1-300 | sed 's/^/, and last said: /'
}
