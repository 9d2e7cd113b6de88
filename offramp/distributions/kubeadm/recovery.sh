# kubeadm's part in a recovery of etcd. PATCHES is the folder of kubeadm's patches.
# shellcheck disable=SC2154 # The common part sets id and own.

etcd_data() { folder=$(flag_of etcd data-dir); echo "${folder:-/var/lib/etcd}"; }

describe_member() {
    [ -e "$(manifest_of etcd)" ] || return 0
    say peer "$(flag_of etcd initial-advertise-peer-urls)"
    say member "$(flag_of etcd name)"
    say authority "$(certificates_in "$PKI/etcd/ca.crt" | sha256sum | cut -c 1-16)"
}

park_manifests() {
    mkdir -p "$PARKED" || fail "$PARKED cannot be written"
    for name in $COMPONENTS; do
        [ ! -e "$MANIFESTS/$name.yaml" ] || mv "$MANIFESTS/$name.yaml" "$PARKED" || fail "$MANIFESTS cannot be written"
    done
}

# With its kubelet stopped, nothing starts a container again.
stop_control_plane() {
    park_manifests
    systemctl stop kubelet || fail "its kubelet cannot be stopped"
    for name in kube-apiserver kube-controller-manager kube-scheduler; do component_pids "$name" | xargs -r kill -KILL; done
    # shellcheck disable=SC2046
    end_processes $(component_pids etcd)
    within 20 has_stopped || fail "its etcd or its API server does not stop"
}

has_stopped() { [ -z "$(component_pids etcd; component_pids kube-apiserver)" ]; }

# Runs a program of etcd's own image, so that its version is the member's.
in_etcd_image() {
    image=$(sed -n 's/^ *image: //p' "$(manifest_of etcd)" | tr -d "\"'") parent=$(dirname "$restored")
    if has ctr; then
        ctr --namespace k8s.io run --rm --mount "type=bind,src=$parent,dst=$parent,options=rbind:rw" "$image" "offramp-$id-$$" "$@"
    elif has podman; then
        podman run --rm --network none --security-opt label=disable --volume "$parent:$parent" --entrypoint "" "$image" "$@"
    else
        "$@"
    fi
}

# restore_into FOLDER FILE BUMP. A new token gives the cluster and its member new IDs.
restore_into() {
    for tool in etcdutl etcdctl ''; do
        [ -n "$tool" ] || fail "neither ctr nor podman can run etcd's image, and the host has no etcdutl: $(its_reason '^ctr|^Error')"
        in_etcd_image "$tool" snapshot restore --help >"$temporary/output" 2>&1 && break
    done
    grep -q -- --bump-revision "$temporary/output" && bump="--bump-revision=$3 --mark-compacted" || bump=
    [ $(($(stat -c %s "$2") % 512)) = 32 ] && unhashed= || unhashed=--skip-hash-check
    name=$(flag_of etcd name) peer=$(flag_of etcd initial-advertise-peer-urls)
    # shellcheck disable=SC2086
    logged in_etcd_image "$tool" snapshot restore "$2" --data-dir "$1" --name "$name" --initial-cluster "$name=$peer" \
        --initial-advertise-peer-urls "$peer" --initial-cluster-token "offramp-$id" $bump $unhashed ||
        fail "$tool says: $(its_reason '^Error|^panic')"
    [ -z "$bump" ] || touch "$own/bumped"
}

# start_etcd MEMBERS. On an empty folder, the manifest that kubeadm wrote would found a new cluster.
start_etcd() {
    file=$(manifest_of etcd)
    if [ -n "$1" ]; then
        sed -E "/- --initial-cluster-state=/d; s#^( *- --initial-cluster)=.*#\1=$1\n\1-state=existing#" "$file" >"$temporary/etcd.yaml"
        grep -q -- --initial-cluster-state=existing "$temporary/etcd.yaml" || fail "$file has no --initial-cluster"
        replace_file "$file" <"$temporary/etcd.yaml" || fail "$file cannot be written"
    fi
    [ "$file" = "$MANIFESTS/etcd.yaml" ] || mv "$file" "$MANIFESTS" || fail "$MANIFESTS cannot be written"
    systemctl start kubelet || fail "its kubelet cannot be started"
}

start_control_plane() {
    for name in $COMPONENTS; do
        [ ! -e "$PARKED/$name.yaml" ] || mv "$PARKED/$name.yaml" "$MANIFESTS" || fail "$MANIFESTS cannot be written"
    done
    systemctl start kubelet || fail "its kubelet cannot be started"
}

restart_kubelet() { systemctl restart kubelet || fail "its kubelet cannot be restarted"; }

# prepare NAME: makes a blank host a stopped control-plane machine. INPUT is a backup's archive.
step_prepare() {
    mkdir "$temporary/files" && printf %s "$INPUT" | base64 -d | tar -xzf - -C "$temporary/files" || fail "the backup's archive cannot be unpacked"
    cd "$temporary/files" || exit
    cluster=$(cat cluster.yaml) version=$(sed -n 's/^kubernetesVersion: //p' cluster.yaml)
    if [ "$(kubeadm version --output short 2>/dev/null)" != "$version" ]; then
        install_packages "$version" kubeadm kubelet kubectl
        finish_packages "$version"
    fi
    own_configuration "$cluster" "$1" "" "$PATCHES" >"$own/kubeadm.yaml"
    { echo ---; grep -v '^containerRuntimeEndpoint:' var/lib/kubelet/config.yaml; } >>"$own/kubeadm.yaml"
    # These name the old host, and kubeadm makes them anew.
    rm -rf cluster.yaml var/lib/kubelet etc/kubernetes/*.conf ".$PKI"/apiserver.* ".$PKI"/etcd/server.* ".$PKI"/etcd/peer.*
    for name in $COMPONENTS; do rm -f ".$MANIFESTS/$name.yaml"; done
    find . -type f -exec cp -p --parents {} / \; || fail "the backup's files cannot be written"
    cd / && systemctl stop kubelet
    run_kubeadm config images pull --config "$own/kubeadm.yaml"
    for phase in 'certs all' 'kubeconfig all' 'etcd local' 'control-plane all'; do
        # shellcheck disable=SC2086
        run_kubeadm init phase $phase --config "$own/kubeadm.yaml"
    done
    park_manifests
    run_kubeadm init phase kubelet-start --config "$own/kubeadm.yaml"
    systemctl enable kubelet && stop_control_plane
}

step_mark() {
    within 120 test -e /var/lib/kubelet/pki/kubelet-client-current.pem
    run_kubeadm init phase mark-control-plane --config "$own/kubeadm.yaml"
    run_kubeadm init phase kubelet-finalize all --config "$own/kubeadm.yaml"
}
