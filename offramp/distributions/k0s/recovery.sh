# k0s's part in a recovery of etcd.
# shellcheck disable=SC2154 # The other parts set program, data, config and id.

etcd_data() { echo "$data/etcd"; }

# Its certificate has its peer address.
describe_member() {
    [ -e "$data/pki/etcd/peer.crt" ] || return 0
    say member "$(uname -n)"
    say authority "$(certificates_in "$data/pki/etcd/ca.crt" | sha256sum | cut -c 1-16)"
    certificates_in "$data/pki/etcd/peer.crt" | say_lines own
}

# On an empty folder it would found a new cluster, so a reboot must not start it either.
stop_control_plane() {
    systemctl disable --now --no-block k0scontroller || fail "the unit k0scontroller cannot be stopped"
    kill_api_server
    systemctl stop k0scontroller offramp-etcd 2>/dev/null
    within 60 has_stopped || fail "its etcd or its API server does not stop"
}

has_stopped() { [ -z "$(pids_of etcd; pids_of kube-apiserver)" ]; }

# restore_into FOLDER FILE. `k0s restore` takes no token, so a made-up peer address gives the
# cluster and its member new IDs. Offramp then sets the real one.
restore_into() {
    if [ $(($(stat -c %s "$2") % 512)) != 32 ]; then
        sum=$(sha256sum <"$2" | cut -c 1-64 | sed 's/../\\x&/g')
        env printf "$sum" >>"$2"
    fi
    mkdir -p "$1.work/in" && mv "$2" "$1.work/in/etcd-snapshot.db" || fail "$1.work cannot be written"
    address=127.$(od -An -N3 -tu1 /dev/urandom | xargs | tr ' ' .)
    printf 'apiVersion: k0s.k0sproject.io/v1beta1\nkind: ClusterConfig\nspec: {storage: {type: etcd, etcd: {peerAddress: %s}}}\n' \
        "$address" >"$1.work/in/k0s.yaml"
    tar -czf "$1.work/backup.tar.gz" -C "$1.work/in" etcd-snapshot.db k0s.yaml && rm -r "$1.work/in"
    TMPDIR=$1.work run_k0s restore "$1.work/backup.tar.gz" --data-dir "$1.work/data" --config-out "$1.work/k0s.yaml"
    mv "$1.work/data/etcd" "$1" && rm -rf "$1.work"
}

# start_etcd MEMBERS: etcd alone, as k0s would start its API server with it. INPUT is its peer URL.
# It has no quota, since the cluster's own may be above etcd's default.
start_etcd() {
    [ -z "$(pids_of etcd)" ] || return 0
    user=$(stat -c %U "$data/pki/etcd/server.key") keys=$data/pki/etcd
    [ -x "$data/bin/etcd" ] && etcd=$data/bin/etcd || etcd=$(command -v etcd)
    mkdir -p "$data/etcd" && chown -R "$user" "$data/etcd"
    name=$(printf %s "$1" | tr , '\n' | grep -F "=$INPUT" | cut -d = -f 1)
    logged systemd-run --quiet --collect --unit offramp-etcd --uid "$user" "$etcd" --data-dir "$data/etcd" \
        --name "${name:-$(uname -n)}" --listen-peer-urls "$INPUT" --initial-advertise-peer-urls "$INPUT" \
        --listen-client-urls https://127.0.0.1:2379 --advertise-client-urls https://127.0.0.1:2379 \
        --quota-backend-bytes=-1 --client-cert-auth --trusted-ca-file "$keys/ca.crt" --cert-file "$keys/server.crt" --key-file "$keys/server.key" \
        --peer-client-cert-auth --peer-trusted-ca-file "$keys/ca.crt" --peer-cert-file "$keys/peer.crt" --peer-key-file "$keys/peer.key" \
        ${1:+--initial-cluster "$1" --initial-cluster-state existing} || fail "systemd-run says: $(its_reason .)"
}

start_control_plane() {
    systemctl stop offramp-etcd 2>/dev/null
    [ -e "$data/etcd/member/snap/db" ] || fail "its etcd has no data yet"
    systemctl enable --now k0scontroller || fail "the unit k0scontroller cannot be started"
}

restart_kubelet() { systemctl restart k0sworker || fail "the unit k0sworker cannot be restarted"; }

do_backup_files() {
    make_temporary_folder
    for file in "$data/pki" "${config:-/etc/k0s/k0s.yaml}"; do [ ! -e "$file" ] || echo "${file#/}"; done >"$temporary/list"
    tar -czf "$temporary/archive" -C / -T "$temporary/list" || fail "tar has failed"
    say archive "$(base64 -w 0 "$temporary/archive")"
}
