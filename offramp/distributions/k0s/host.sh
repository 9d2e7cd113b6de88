# k0s's steps on a host. JOIN_ARGS has more arguments for `k0s install`, quoted for a shell.

SERVICE_FILES=$(ls /etc/systemd/system/k0scontroller.service /etc/systemd/system/k0sworker.service \
    /etc/init.d/k0scontroller /etc/init.d/k0sworker 2>/dev/null)

# from_service KEY: prints the value that follows it in the file that starts k0s.
from_service() {
    echo "$SERVICE_FILES" | xargs -r sed -nE "s#(^|.*[ \"'])($1)[= \"']+([^\"' ]+).*#\3#p" | head -n 1
}

program=$(from_service 'ExecStart|command')
program=${program:-$(command -v k0s)}
data=$(from_service --data-dir)
config=$(from_service '--config|-c')
data=${data:-/var/lib/k0s}

release_files() { asset=k0s-$VERSION-$1 sums=sha256sums.txt; }
version_of() { "$1" version; }
run_k0s() { logged "$program" "$@" || fail "k0s says: $(its_reason '^Error|level=fatal')"; }
k0s_status() { "$program" status 2>/dev/null | sed -n "s/^$1: //p"; }
runs_version() { [ "$(k0s_status Version)" = "$1" ]; }

await_k0s() {
    within 180 runs_version "$1" ||
        fail "k0s $1 has not started: $(why_unit_failed 'k0s*.service')"
}

# A controller may have no kubelet, so its certificates show which one it is.
do_identify() {
    certificates_in "$data/pki/ca.crt" | say_lines authority
    certificates_in "$data/pki/etcd/peer.crt" | say_lines own
    certificates_in "$data/pki/server.crt" | say_lines own
}

do_etcd_keys() {
    say_etcd_keys "$data/pki/etcd/ca.crt" "$data/pki/apiserver-etcd-client.crt" "$data/pki/apiserver-etcd-client.key"
}

do_upgrade() {
    make_temporary_folder
    install_release "$1"
    if ! runs_version "$1"; then
        "$program" stop # It fails if k0s is stopped already.
        run_k0s start
        await_k0s "$1"
    fi
    rm -rf "$DOWNLOADS"
}

# invite controller|worker: prints what a new machine needs in order to join.
do_invite() {
    make_temporary_folder
    "$program" token create "--role=$1" --expiry=1h >"$temporary/token" 2>"$temporary/output" ||
        fail "k0s could not create a join token: $(its_reason '^Error')"
    say token "$(tail -n 1 "$temporary/token")"
    say version "$(k0s_status Version)"
    [ "$1" = controller ] || return 0
    arguments_of "$(k0s_status 'Process ID')" | say_lines argument
    cat "${config:-/etc/k0s/k0s.yaml}" 2>/dev/null | say_lines config
}

# join VERSION THROUGH ARGUMENT...: INPUT is the token, and after it a controller's configuration.
do_join() {
    make_temporary_folder
    install_release "$1"
    version=$1 address=$(ip route get "$2" | sed -n 's/.* src \([^ ]*\).*/\1/p')
    shift 2
    mkdir -p /etc/k0s
    (
        umask 077
        printf '%s\n' "$INPUT" | head -n 1 >/etc/k0s/offramp-token
        printf '%s\n' "$INPUT" | sed "1d; s/@OWN_ADDRESS@/$address/g" >/etc/k0s/offramp.yaml
    ) || fail "/etc/k0s cannot be written"
    systemctl reset-failed 'k0s*' 2>/dev/null # Or a unit from before a reset counts as installed.
    eval "run_k0s install \"\$@\" --force --token-file=/etc/k0s/offramp-token $JOIN_ARGS"
    run_k0s start
    await_k0s "$version"
    rm -rf "$DOWNLOADS"
}

do_reset() {
    make_temporary_folder
    if [ -z "$program" ]; then
        [ -e "$data/pki" ] || [ -e "$data/kubelet.conf" ] || return 0 # A join that never began.
        fail "k0s is not installed on it"
    fi
    "$program" stop &
    kill_api_server
    wait
    run_k0s reset "--data-dir=$data" ${config:+"--config=$config"}
    [ -z "$(pids_of etcd; pids_of kube-apiserver; pids_of kubelet)" ] || fail "parts of k0s still run after k0s reset"
    within 20 no_pod_runs || fail "containers still run after k0s reset"
    rm -f /etc/k0s/offramp-token /etc/k0s/offramp.yaml
}
