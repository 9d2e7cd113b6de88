# kubeadm's steps on a host. KUBEADM_ARGS has more arguments for it, quoted for a shell.

# run_kubeadm ARGUMENT...: adds the user's arguments. If it fails, so does this script.
run_kubeadm() {
    : >"$temporary/output"
    eval "logged \"\${kubeadm:-kubeadm}\" \"\$@\" $KUBEADM_ARGS" && return
    grep -aq '\[ERROR ' "$temporary/output" && lines='\[ERROR ' || lines='^[Ee]rror|FATAL'
    sed -i '/stack trace/d' "$temporary/output"
    fail "kubeadm says: $(its_reason "$lines")"
}

# check-upgrade VERSION CURRENT_API_SERVER_VERSION PATCHES
do_check_upgrade() {
    make_temporary_folder
    [ -e /sys/fs/cgroup/cgroup.controllers ] || say cgroup v1
    say_lines kubelet </var/lib/kubelet/config.yaml
    [ -z "$3" ] || cat "$3"/kubeletconfiguration* 2>/dev/null | say_lines kubelet_patches
    has kubeadm || fail "kubeadm is not installed on it"
    (check_packages "$1" kubeadm kubelet kubectl) | grep -a '^offramp '
    [ -n "$2" ] || return 0
    kubeadm certs check-expiration --output json 2>/dev/null | say_lines certificates
    # At the running version, whatever differs was edited by hand or comes from a patch.
    kubeadm upgrade diff "$2" --context-lines 0 >"$temporary/diff" && say compared true
    say_lines diff <"$temporary/diff"
    [ -z "$3" ] || grep -rhoE -- '--[a-z0-9-]+' "$3" | say_lines patched
}

# fetch VERSION apply|node: the new kubeadm then runs its preflight checks, which pull the images.
do_fetch() {
    make_temporary_folder
    fetch_packages "$1" kubeadm kubelet kubectl
    [ -z "$INSTALL" ] || return 0
    if [ "$(kubeadm version --output short)" != "$1" ]; then
        kubeadm=$work/unpacked/usr/bin/kubeadm
        "${manager}_unpack" kubeadm "$work/unpacked" && "$kubeadm" version || return 0
    fi
    if [ "$2" = node ]; then
        run_kubeadm upgrade node phase preflight
    elif "${kubeadm:-kubeadm}" upgrade apply phase --help | grep -q '^ *preflight'; then # From 1.32 on.
        run_kubeadm upgrade apply phase preflight "$1" --yes
    fi
}

# While kubeadm restarts this host's etcd, its API server keeps its connections and lets their
# requests hang, long enough for the kubelets on them to go NotReady. Restarting the API server
# first makes them reconnect to the others.
move_clients_to_other_api_servers() {
    [ -e "$MANIFESTS/etcd.yaml" ] || return 0
    endpoint=$(own_endpoint)
    address=$(printf %s "${endpoint%:*}" | tr -d '[]')
    servers=$(as_admin --namespace kube-system get pods --selector component=kube-apiserver --output name | wc -l)
    # An API server that an earlier attempt left unwell is for kubeadm to mend.
    [ "$servers" -gt 1 ] && api_server_is_ready "$endpoint" || return 0
    pid=$(pids_of kube-apiserver | while read -r each; do
        tr '\0' '\n' <"/proc/$each/cmdline" | grep -qxF -- "--advertise-address=$address" && echo "$each"
    done | head -n 1)
    [ -n "$pid" ] || return 0
    echo "Restarting the API server at $endpoint, so that its clients move to the others"
    end_processes "$pid"
    start_without_back_off kube-apiserver
    within 240 api_server_is_ready "$endpoint" ||
        fail "the API server is not ready again after a restart, so kubeadm was not run"
    # kubeadm checks this, and this host's kubelet had no API server meanwhile.
    as_admin wait nodes --selector node-role.kubernetes.io/control-plane --for condition=Ready --timeout 60s
}

# upgrade VERSION apply|node
do_upgrade() {
    make_temporary_folder
    install_packages "$1" kubeadm
    require_version kubeadm "$(kubeadm version --output short)" "$1"
    [ ! -e "$MANIFESTS/etcd.yaml" ] || has kubectl || install_packages "$1" kubectl
    move_clients_to_other_api_servers
    if [ "$2" = apply ]; then run_kubeadm upgrade apply "$1" --yes; else run_kubeadm upgrade node; fi
}

do_upgrade_kubelet() {
    make_temporary_folder
    install_packages "$1" kubelet kubectl
    require_version kubelet "$(kubelet --version | cut -d ' ' -f 2)" "$1"
    { logged systemctl daemon-reload && logged systemctl restart kubelet; } ||
        fail "the kubelet could not be restarted: $(its_reason '^(Failed|Job) ')"
    finish_packages "$1"
}

# upgrade-addons PATCHES
do_upgrade_addons() {
    make_temporary_folder
    # An older kubeadm would print its help, and exit 0.
    kubeadm upgrade node phase --help | grep -qw addon ||
        fail "this kubeadm has no phase for the addons, so use kubeadm upgrade apply instead"
    run_kubeadm upgrade node phase addon all ${1:+--patches "$1"}
}

# invite ROLE: prints what a new machine needs in order to join.
do_invite() {
    make_temporary_folder
    # kubeadm would prefer root's own kubeconfig, which may be old or another cluster's.
    invitation=$(kubeadm token create --kubeconfig /etc/kubernetes/admin.conf --ttl 1h \
        --description 'for Offramp' --print-join-command) || fail "kubeadm could not create a join token"
    say invitation "$invitation"
    [ "$1" = ControlPlane ] || return 0
    # Without the cluster's configuration, kubeadm would ask the internet for the latest version.
    printf '%s\n' "$INPUT" >"$temporary/config"
    uploaded=$(kubeadm init phase upload-certs --upload-certs ${INPUT:+--config "$temporary/config"}) ||
        fail "kubeadm could not upload the control plane's certificates"
    say key "$(printf '%s\n' "$uploaded" | tail -n 1)"
}

# join VERSION
do_join() {
    make_temporary_folder
    if [ -n "$1" ] && [ "$(kubelet --version) $(kubeadm version --output short)" != "Kubernetes $1 $1" ]; then
        install_packages "$1" kubeadm kubelet kubectl
        require_version kubeadm "$(kubeadm version --output short)" "$1"
        finish_packages "$1"
    fi
    systemctl daemon-reload && systemctl enable kubelet
    printf '%s\n' "$INPUT" >"$temporary/config"
    run_kubeadm join --config "$temporary/config"
}

do_reset() {
    make_temporary_folder
    # Offramp has removed the etcd member. The phase that is skipped would also delete its data.
    noted=$STATE/etcd-data-dir
    [ ! -e "$MANIFESTS/etcd.yaml" ] || sed -n 's/.*--data-dir=//p' "$MANIFESTS/etcd.yaml" >"$noted"
    run_kubeadm reset --force --skip-phases=remove-etcd-member
    ! systemctl is-active --quiet kubelet || fail "the kubelet still runs after kubeadm reset"
    # kubeadm only warns if it cannot reach the runtime, and the host may have no crictl to ask.
    within 20 no_pod_runs || fail "containers still run after kubeadm reset"
    [ ! -e /etc/kubernetes/kubelet.conf ] || fail "kubeadm reset has left kubelet.conf"
    [ ! -s "$noted" ] || rm -rf "$(cat "$noted")/member" "$noted"
}
