# Giving a host another kubeadm configuration. Offramp puts these variables in front:
#
#   NODE, PATCHES             the Node's name, and the folder of kubeadm's patches
#   CLUSTER, KUBELET          the new documents; the kubelet's may be empty
#   OLD_CLUSTER, OLD_KUBELET  what the cluster has stored
#   PARTS                     which of control-plane, etcd and names differ from what is stored
#   ETCD_DIGEST, NAMES_DIGEST of the new settings for those two

KUBELET_FILE=/var/lib/kubelet/config.yaml

digest_of() { [ "$1" = etcd ] && echo "$ETCD_DIGEST" || echo "$NAMES_DIGEST"; }

# A run that did not finish may have given this host settings that the cluster never stored.
changes() {
    [ -e "$MANIFESTS/kube-apiserver.yaml" ] && case " $PARTS " in
    *" $1 "*) ;;
    *" control-plane "*) [ -e "$STATE/reconfigured-$1" ] && [ "$(cat "$STATE/reconfigured-$1")" != "$(digest_of "$1")" ] ;;
    *) false ;;
    esac
}

# kubeadm_behind FOLDER OTHER ARGUMENT...: kubeadm sees the other folder in place of the first.
kubeadm_behind() {
    # shellcheck disable=SC2016
    unshare --mount sh -c 'mount --bind "$1" "$0" && shift && exec kubeadm "$@"' "$@" >"$temporary/output" 2>&1 ||
        fail "kubeadm says: $(sed -i '/stack trace/d' "$temporary/output"; its_reason '^[Ee]rror|Invalid value')"
}

# generate NAME CLUSTER KUBELET: writes what kubeadm would, in a temporary folder of that name.
generate() {
    out=$temporary/$1 config=$temporary/$1.yaml endpoint=
    mkdir "$out" "$out.empty" "$out.kubelet"
    [ ! -e "$MANIFESTS/kube-apiserver.yaml" ] || endpoint=$(own_endpoint)
    own_configuration "$2" "$NODE" "$endpoint" "$PATCHES" >"$config"
    [ -z "$KUBELET" ] || printf -- '---\n%s\n' "$3" >>"$config"
    ! changes control-plane || kubeadm_behind "$MANIFESTS" "$out" init phase control-plane all --config "$config"
    if changes etcd && [ -e "$MANIFESTS/etcd.yaml" ]; then
        kubeadm_behind "$MANIFESTS" "$out" init phase etcd local --config "$config"
        # kubeadm names this member alone, which on an empty folder would found a new cluster.
        grep -E -- '- --initial-cluster(-state)?=' "$MANIFESTS/etcd.yaml" >"$temporary/members"
        sed -i -e "/- --initial-cluster=/{r $temporary/members" -e 'd}' "$out/etcd.yaml"
    fi
    [ -n "$KUBELET" ] || return 0
    # On a worker, kubeadm would take an authority without a key for a mistake.
    KUBEADM_INIT_DRYRUN_DIR=$out.kubelet kubeadm_behind "$PKI" "$out.empty" init phase kubelet-start --dry-run --config "$config"
    cp "$(find "$out.kubelet" -name config.yaml)" "$out/kubelet.yaml" || fail "kubeadm wrote no configuration for the kubelet"
}

place_of() { [ "$1" = kubelet ] && echo "$KUBELET_FILE" || echo "$MANIFESTS/$1.yaml"; }

do_compare() {
    make_temporary_folder
    ! changes control-plane || has kubectl || fail "it has no kubectl, with which its API server is proved"
    ! changes names || say names true
    generate old "$OLD_CLUSTER" "$OLD_KUBELET"
    generate new "$CLUSTER" "$KUBELET"
    for name in $COMPONENTS kubelet; do
        [ -e "$temporary/new/$name.yaml" ] || continue
        say file "$name$(for file in "$(place_of "$name")" "$temporary/old/$name.yaml" "$temporary/new/$name.yaml"; do
            printf ' %s' "$(base64 -w 0 "$file")"
        done)"
    done
}

is_ready() {
    case $1 in
    etcd | kube-apiserver) api_server_is_ready "$(own_endpoint)" ;;
    *) [ $(($(cut -d . -f 1 /proc/uptime) - started)) -ge 8 ] ;; # It would have read its settings by then.
    esac
}

# The kubelet starts a container that fails at once for a second time straight away.
has_crashed() {
    if [ "$1" = kubelet ]; then
        [ "$(systemctl show kubelet --property SubState --value)" != running ]
    else
        find /var/log/pods/kube-system_"$1"-* -name 0.log -newer "$temporary/began" -printf '%h/1.log\n' 2>/dev/null |
            xargs -r ls 2>/dev/null | grep -q .
    fi
}

has_come_up() {
    now=$(component_pids "$1")
    [ "$now" = "$seen" ] || seen=$now started=$(cut -d . -f 1 /proc/uptime)
    [ -n "$now" ] && [ "$now" != "$old" ] && is_ready "$1"
}

is_decided() { has_come_up "$1" || has_crashed "$1"; }

# switch_to NAME FILE
switch_to() {
    # While etcd restarts, the API server beside it would let its clients' requests hang.
    [ "$1" != etcd ] || component_pids kube-apiserver | xargs -r kill -KILL
    old=$(component_pids "$1") seen=
    touch "$temporary/began"
    replace_file "$(place_of "$1")" <"$2" || fail "$(place_of "$1") cannot be written"
    if [ "$1" = kubelet ]; then
        systemctl restart kubelet
    elif [ "$1" = kube-apiserver ] && [ -n "$old" ]; then
        # shellcheck disable=SC2086
        within 15 have_ended $old || kill -KILL $old
    fi
}

undo() {
    cp -a "$kept"/apiserver.* "$PKI" 2>/dev/null
    for each in $changed; do
        echo "Putting the old settings of $each back"
        switch_to "$each" "$kept/$each.yaml"
        within 240 has_come_up "$each" || fail "$1. It does not start with its old settings either, which are back"
    done
    fail "$1. The old settings are back"
}

renew_names() {
    mv "$PKI/apiserver.crt" "$PKI/apiserver.key" "$kept"
    logged kubeadm init phase certs apiserver --config "$temporary/new.yaml" ||
        undo "kubeadm says: $(its_reason '^[Ee]rror')"
    within 90 serves "$(own_endpoint)" apiserver /livez/ping apiserver-kubelet-client ||
        undo "its API server does not present the new certificate"
}

do_reconfigure() {
    make_temporary_folder
    generate new "$CLUSTER" "$KUBELET"
    kept=$STATE/before-reconfiguration-$(date -u +%Y%m%dT%H%M%SZ) changed=
    (umask 077 && mkdir -p "$kept") || fail "$kept cannot be written"
    echo "The old files are in $kept"
    for part in etcd names; do ! changes "$part" || echo unknown >"$STATE/reconfigured-$part"; done
    ! changes names || renew_names
    for name in $COMPONENTS kubelet; do
        file=$temporary/new/$name.yaml
        if [ ! -e "$file" ] || cmp -s "$file" "$(place_of "$name")"; then continue; fi
        echo "Restarting $name with its new settings"
        cp -p "$(place_of "$name")" "$kept/$name.yaml" || undo "$kept cannot be written"
        changed="$name $changed"
        switch_to "$name" "$file"
        within 240 is_decided "$name" && has_come_up "$name" && continue
        if [ "$name" = kubelet ]; then
            undo "its kubelet does not start$(journalctl --unit kubelet --lines 40 --output cat | last_error)"
        fi
        undo "its $name does not start$(last_words "$name")"
    done
    for part in etcd names; do ! changes "$part" || digest_of "$part" >"$STATE/reconfigured-$part"; done
}
