# kubeadm's certificates on a host.

KUBECONFIGS='admin super-admin controller-manager scheduler'
KUBELET_CERTIFICATE=/var/lib/kubelet/pki/kubelet-client-current.pem
UNFINISHED=$STATE/renewal-unfinished

embedded_in() { sed -n 's/^ *client-certificate-data: //p' "$1" 2>/dev/null | base64 -d; }
say_certificate() { text=$(sed -n '/BEGIN CERT/,/END CERT/p' | base64 -w 0); [ -z "$text" ] || say "$1" "$2 $text"; }

leaves() {
    for name in apiserver apiserver-kubelet-client apiserver-etcd-client front-proxy-client \
        etcd/server etcd/peer etcd/healthcheck-client; do
        # Those of an external etcd are not kubeadm's.
        case $name in *etcd*) [ -e "$(manifest_of etcd)" ] || continue ;; esac
        [ ! -e "$PKI/$name.crt" ] || say_certificate leaf "$name" <"$PKI/$name.crt"
    done
    for name in $KUBECONFIGS; do embedded_in "/etc/kubernetes/$name.conf" | say_certificate leaf "$name.conf"; done
}

do_certificates() {
    if grep -q client-certificate-data /etc/kubernetes/kubelet.conf; then
        embedded_in /etc/kubernetes/kubelet.conf
    else
        cat "$KUBELET_CERTIFICATE"
    fi 2>/dev/null | say_certificate kubelet kubelet
    [ ! -e "$UNFINISHED" ] || say unfinished true
    [ -e "$(manifest_of kube-apiserver)" ] || return 0
    leaves
    for name in ca front-proxy-ca etcd/ca; do
        [ "$name" != etcd/ca ] || [ -e "$(manifest_of etcd)" ] || continue
        say_certificate authority "$name" <"$PKI/$name.crt"
        [ -e "$PKI/$name.key" ] || say keyless "$name"
    done
}

# kubeadm exits 0 after it has skipped a certificate, so this compares them.
renew_files() {
    has kubectl || fail "it has no kubectl, with which the new certificates are proved"
    kept=$STATE/before-renewal-$(date -u +%Y%m%dT%H%M%SZ)
    (umask 077 && mkdir -p "$kept" && cp -a "$PKI" /etc/kubernetes/*.conf "$kept") || fail "$kept cannot be written"
    echo "The old certificates are in $kept"
    leaves >"$temporary/before"
    run_kubeadm certs renew all "$@"
    same=$(leaves | grep -xFf "$temporary/before" | cut -d ' ' -f 3 | xargs)
    [ -z "$same" ] || fail "kubeadm has not renewed $same"
}

# A client that trusts only the new certificate itself gets an answer.
prove_on_the_wire() {
    within 30 serves "$(own_endpoint)" apiserver /livez/ping apiserver-kubelet-client ||
        fail "its API server does not present the new certificate"
    [ -e "$MANIFESTS/etcd.yaml" ] || return 0
    address=$(flag_of etcd advertise-client-urls | cut -d , -f 1)
    within 30 serves "${address#https://}" etcd/server /version apiserver-etcd-client ||
        fail "its etcd does not present the new certificate"
    echo "The API server and etcd present their new certificates"
}

serves() {
    kubectl --kubeconfig /dev/null --request-timeout 5s --server "https://$1" --certificate-authority "$PKI/$2.crt" \
        --client-certificate "$PKI/$4.crt" --client-key "$PKI/$4.key" get --raw "$3" >/dev/null 2>&1
}

restart_controllers() {
    for name in kube-controller-manager kube-scheduler; do
        restart_component "$name"
        within 180 runs_anew "$name" "$old" || fail "its $name has not started again$(last_words "$name")"
    done
}

# etcd reads its certificates at each new connection, so it keeps running. The API server ends in
# a way that makes its clients go to the others.
do_renew() {
    make_temporary_folder
    renew_files
    restart_component kube-apiserver
    await_api_server
    prove_on_the_wire
    restart_controllers
}

# Without this, kubeadm would ask the API, and then the internet, for a version.
offline_configuration() {
    version=$(kubeadm version --output short)
    [ "$(echo "$version" | cut -d . -f 2)" -ge 31 ] && api=v1beta4 || api=v1beta3
    cluster=$(printf 'apiVersion: kubeadm.k8s.io/%s\nkind: ClusterConfiguration\nkubernetesVersion: %s' "$api" "$version")
    own_configuration "$cluster" offline "$(own_endpoint)" >"$temporary/config"
}

do_renew_expired() {
    make_temporary_folder
    mkdir -p "$STATE" && touch "$UNFINISHED"
    offline_configuration
    renew_files --config "$temporary/config"
}

# A component that has been crashing would wait for minutes, unless its kubelet starts afresh.
do_restart_all() {
    for name in $COMPONENTS; do restart_component "$name"; done
    systemctl restart kubelet || fail "its kubelet cannot be restarted"
}

do_prove_api_server() {
    await_api_server
    prove_on_the_wire
}

do_finish_renewal() { rm -f "$UNFINISHED"; }

do_admin_kubeconfig() { say kubeconfig "$(base64 -w 0 /etc/kubernetes/admin.conf)"; }

# issue-kubelet NODE: prints a certificate and its key.
do_issue_kubelet() {
    make_temporary_folder
    offline_configuration
    kubeadm kubeconfig user --config "$temporary/config" --org system:nodes --client-name "system:node:$1" \
        >"$temporary/issued" 2>"$temporary/output" || fail "kubeadm says: $(its_reason '^[Ee]rror')"
    sed -n 's/^ *client-\(certificate\|key\)-data: //p' "$temporary/issued" |
        while read -r part; do echo "$part" | base64 -d; done | say_lines pem
}

# The kubelet goes on rotating it by itself. The expired one stays beside it.
do_install_kubelet() {
    file=/var/lib/kubelet/pki/kubelet-client-$(date -u +%F-%H-%M-%S).pem
    (umask 077 && printf '%s\n' "$INPUT" >"$file") && ln -sfn "$file" "$KUBELET_CERTIFICATE" || fail "$file cannot be written"
    sed -E "s#^( *client-(certificate|key))-data: .*#\1: $KUBELET_CERTIFICATE#" /etc/kubernetes/kubelet.conf |
        replace_file /etc/kubernetes/kubelet.conf
    systemctl restart kubelet || fail "its kubelet cannot be restarted"
}
