# kubeadm's static pods, seen from their host, where the API may be down.

PKI=/etc/kubernetes/pki
COMPONENTS='etcd kube-apiserver kube-controller-manager kube-scheduler'
PARKED=$STATE/recovery/manifests

manifest_of() { [ -e "$MANIFESTS/$1.yaml" ] && echo "$MANIFESTS/$1.yaml" || echo "$PARKED/$1.yaml"; }
flag_of() { sed -n "s/^ *- --$2=//p" "$(manifest_of "$1")" 2>/dev/null | tail -n 1; }
own_endpoint() { sed -n 's/.*advertise-address.endpoint: //p' "$(manifest_of kube-apiserver)" | tr -d "'\""; }
as_admin() { kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 5s "$@"; }
api_server_is_ready() { as_admin --server "https://$1" get --raw /readyz >/dev/null 2>&1; }
have_ended() { ! kill -0 "$@" 2>/dev/null; }

# Pods on this host may run other clusters' components, but not in the host's network.
component_pids() {
    for pid in $(pids_of "$(printf %.15s "$1")"); do
        [ "$(readlink "/proc/$pid/ns/net")" != "$(readlink /proc/1/ns/net)" ] || echo "$pid"
    done
}

# An API server answers its requests at once, and then only open watches keep it from ending.
end_processes() {
    for pid; do
        kill "$pid" 2>/dev/null
        within 10 have_ended "$pid" || { kill -KILL "$pid" && within 5 have_ended "$pid"; }
    done
    return 0
}

runs_anew() { now=$(component_pids "$1") && [ -n "$now" ] && [ "$now" != "$2" ]; }

# The kubelet starts it again.
restart_component() {
    old=$(component_pids "$1")
    echo "Restarting $1"
    # shellcheck disable=SC2086
    end_processes $old
}

runs() { [ -n "$(component_pids "$1")" ]; }

# The kubelet waits twice as long each time that a container ends again, and its own restart resets that.
start_without_back_off() { within 12 runs "$1" || systemctl restart kubelet; }

await_api_server() {
    start_without_back_off kube-apiserver
    within 240 api_server_is_ready "$(own_endpoint)" || fail "its API server is not ready$(last_words kube-apiserver)"
}

do_etcd_keys() {
    say_etcd_keys "$PKI/etcd/ca.crt" "$PKI/apiserver-etcd-client.crt" "$PKI/apiserver-etcd-client.key"
}

# on_host FILE: a flag names a file in its container, and the host may have that under another path.
on_host() {
    sed -nE 's#^[ -]*mountPath: "?([^"]*)"?$#\1#p' "$MANIFESTS"/kube-*.yaml | sort -u | while read -r mount; do
        mount=${mount%/}
        case $1/ in "$mount"/*) ;; *) continue ;; esac
        sed -nE 's#^ *path: "?([^"]*)"?$#\1#p' "$MANIFESTS"/kube-*.yaml | sort -u | while read -r folder; do
            find -L "${folder%/}${1#"$mount"}" -maxdepth 0 -type f -size -1024k 2>/dev/null
        done
    done
}

# backup-files PATCHES: INPUT is the ClusterConfiguration.
do_backup_files() {
    make_temporary_folder
    [ -e "$PKI/sa.key" ] || fail "it has no $PKI/sa.key"
    keys=$(flag_of kube-apiserver encryption-provider-config)
    [ -z "$keys" ] || [ -n "$(on_host "$keys")" ] || fail "$keys, which decrypts Secrets, is in none of its API server's volumes"
    printf '%s\n' "$INPUT" >"$temporary/cluster.yaml"
    {
        find /etc/kubernetes ${1:+"$1"} /var/lib/kubelet/config.yaml -path /etc/kubernetes/tmp -prune -o -type f -size -1024k -print
        # Such as the keys that encrypt Secrets, which may be anywhere.
        sed -nE '/-log-path=|--log-file=/d; s#^ *- --[a-z-]+=(/.*)#\1#p' "$MANIFESTS"/kube-*.yaml |
            while read -r file; do on_host "$file"; done
    } | sort -u | cut -c 2- >"$temporary/list"
    tar -czhf "$temporary/archive" -C / -T "$temporary/list" -C "$temporary" cluster.yaml || fail "tar has failed"
    say archive "$(base64 -w 0 "$temporary/archive")"
}

# own_configuration CLUSTER NAME ENDPOINT PATCHES: what kubeadm's phases need for this host.
own_configuration() {
    printf '%s\n---\n' "$1"
    printf '%s\n' "$1" | grep '^apiVersion:'
    printf 'kind: InitConfiguration\nnodeRegistration: {name: "%s"}\n' "$2"
    [ -z "$3" ] || printf 'localAPIEndpoint: {advertiseAddress: "%s", bindPort: %s}\n' "$(printf %s "${3%:*}" | tr -d '[]')" "${3##*:}"
    [ -z "$4" ] || printf 'patches: {directory: "%s"}\n' "$4"
}
