# What the built-in providers run on a host, as root. Offramp puts these variables in front:
#
#   INSTALL        the command that installs packages, quoted for a shell; or empty for apt or dnf
#   KUBEADM_ARGS   more arguments for kubeadm, quoted for a shell
#   INPUT          a configuration for kubeadm, or the script of a job
#
# It answers in lines of the form "offramp KEY VALUE". All other output stays on the host.

PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH
STATE=/var/lib/offramp
MANIFESTS=/etc/kubernetes/manifests

say() { printf 'offramp %s %s\n' "$1" "$2"; }
say_lines() { sed "s/^/offramp $1 /"; echo; }
fail() { say reason "$1"; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }
boot_id() { cat /proc/sys/kernel/random/boot_id; }

make_temporary_folder() {
    temporary=$(mktemp -d) || fail "no temporary folder can be made"
    trap 'rm -rf "$temporary"' EXIT
}

# Who this host is.

# facts [JOB]
do_facts() {
    say boot "$(boot_id)"
    for file in /sys/class/dmi/id/product_uuid /etc/machine-id; do
        [ -r $file ] && say uuid "$(cat $file)"
    done
    sed -n '/BEGIN CERT/,/END CERT/p' /var/lib/kubelet/pki/kubelet-client-current.pem 2>/dev/null |
        say_lines certificate
    for path in /etc/kubernetes/kubelet.conf "$MANIFESTS"/*.yaml /var/lib/etcd/member; do
        [ -e "$path" ] && say file "$path"
    done
    [ -z "$1" ] || report_job "$STATE/jobs/$1"
}

do_needs_reboot() {
    if [ -e /var/run/reboot-required ]; then
        say needed true
    elif has needs-restarting; then
        hint=$(needs-restarting --reboothint 2>&1) && say needed false && return
        case $hint in *"eboot is required"*) say needed true ;; *) fail "needs-restarting failed" ;; esac
    elif [ -e /etc/debian_version ]; then
        # On plain Debian, nothing creates that file for a new kernel.
        changed=$(stat -c %Z /boot/vmlinu* 2>/dev/null | sort -n | tail -n 1)
        if [ "${changed:-0}" -gt "$(sed -n 's/^btime //p' /proc/stat)" ]; then
            say needed true
        else
            say needed false
        fi
    else
        fail "the host has no needs-restarting, and is not Debian or Ubuntu"
    fi
}

# Jobs. Each has a folder, whose creation is what lets it start only once.

# The script is unlinked before it runs, because it may hold a join token.
RUN_JOB='cd "$1" && echo $$ >pid && exec 3<script && rm script || exit
(cd / && umask 022 && sh <&3) >log 2>&1
echo $? >.status && mv .status status'

# job NAME wait|detach [DEADLINE]
do_job() {
    job=$STATE/jobs/$1
    if [ ! -d "$job" ] && [ -n "$3" ] && [ "$(date +%s)" -gt "$3" ]; then
        say job 75
        say reason "it could not begin in time, so the checks before it are repeated"
        return
    fi
    umask 077
    mkdir -p $STATE/jobs || fail "$STATE cannot be written"
    find $STATE/jobs -mindepth 1 -maxdepth 1 -mtime +30 -exec rm -rf {} +
    if mkdir "$job" 2>/dev/null; then
        boot_id >"$job/boot" && printf '%s\n' "$RUN_JOB" >"$job/run" &&
            printf '%s\n' "$INPUT" >"$job/script" || fail "$job cannot be written"
        if [ "$2" = wait ]; then
            sh "$job/run" "$job"
        elif [ -d /run/systemd/system ] && has systemd-run; then
            # systemd may end all of a user's processes when the ssh session closes.
            systemd-run --quiet --collect --unit "offramp-$1" sh "$job/run" "$job"
        else
            setsid sh "$job/run" "$job" >/dev/null 2>&1 &
        fi
    fi
    report_job "$job"
}

do_forget_job() { is_running "$STATE/jobs/$1" || rm -rf "${STATE:?}/jobs/$1"; }

is_running() {
    [ "$(cat "$1/boot" 2>/dev/null)" = "$(boot_id)" ] || return
    if [ -s "$1/pid" ]; then
        kill -0 "$(cat "$1/pid")" 2>/dev/null
    else
        [ -n "$(find "$1" -maxdepth 0 -mmin -1)" ] # It is only just starting.
    fi
}

report_job() {
    [ -d "$1" ] || return 0
    # A job writes its status before it ends, so it must be seen to have ended first.
    is_running "$1" && state=running || state=lost
    if [ -e "$1/status" ]; then
        say job "$(cat "$1/status")"
        say log "$1/log"
        grep -a '^offramp \(reason\|needed\) ' "$1/log" | tail -n 1 | cut -c 1-1000
        tail -n 1 "$1/log" | grep -a '^{' | cut -c 1-1000 | say_lines printed
    else
        say job $state
    fi
}

# Packages.

# Prints a package source, pointed at the minor of the version $1.
at_minor() { sed -E "s#(stable:/v)[0-9]+\.[0-9]+#\1${1%.*}#g" "$2"; }

package_sources() {
    grep -ls 'stable:/v[0-9]' /etc/apt/sources.list /etc/apt/sources.list.d/*.list \
        /etc/apt/sources.list.d/*.sources /etc/yum.repos.d/*.repo
}

rpm_manager() {
    manager=$(command -v dnf || command -v yum) || fail "the host has neither apt nor dnf; set install"
    if has dnf5; then "$manager" '--setopt=disable_excludes=*' "$@"; else "$manager" --disableexcludes=all "$@"; fi
}

# install_packages VERSION PACKAGE...
install_packages() {
    if [ -n "$INSTALL" ]; then
        eval "$INSTALL \"\$@\"" || fail "the install command exited with status $?"
        return
    fi
    number=${1#v}
    shift
    for file in $(package_sources); do
        at_minor "$number" "$file" >"$file.offramp" && mv "$file.offramp" "$file"
    done
    if has apt-get; then
        export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
        apt-get update || fail "apt-get update exited with status $?"
        # The holds are never lifted, so that no failure leaves the packages free to be upgraded.
        (set -f; apt-get install --yes --allow-change-held-packages -o DPkg::Lock::Timeout=300 \
            -o Dpkg::Options::=--force-confold $(printf "%s=$number-* " "$@"))
        status=$?
        apt-mark hold "$@"
    else
        (set -f; rpm_manager install -y $(printf "%s-$number-* " "$@"))
        status=$?
    fi
    [ $status = 0 ] || fail "the package manager could not install $* $number"
}

# Prints the versions of kubeadm that the source for the version $1 offers. It changes nothing.
offered_versions() {
    mkdir -p "$temporary/sources" "$temporary/lists/partial" "$temporary/cache"
    for file in $(package_sources); do at_minor "$1" "$file" >"$temporary/sources/${file##*/}"; done
    [ -n "$(ls "$temporary/sources")" ] || return
    if has apt-get; then
        set -- -o Dir::Etc::sourcelist=/dev/null -o "Dir::Etc::sourceparts=$temporary/sources" \
            -o "Dir::State::lists=$temporary/lists" -o "Dir::Cache=$temporary/cache"
        apt-get "$@" -o APT::Update::Error-Mode=any update >/dev/null && apt-cache "$@" madison kubeadm
    else
        rpm_manager -y "--setopt=reposdir=$temporary/sources" "--setopt=cachedir=$temporary/cache" \
            list --showduplicates kubeadm
    fi
}

# kubeadm.

# Runs kubeadm with the user's arguments. If it fails, so does this script, with kubeadm's reason.
run_kubeadm() {
    { eval "kubeadm \"\$@\" $KUBEADM_ARGS" 2>&1; echo $? >"$temporary/status"; } | tee "$temporary/output"
    [ "$(cat "$temporary/status")" = 0 ] && return
    reason=$(grep -a '\[ERROR ' "$temporary/output" || grep -ai '^error' "$temporary/output" ||
        grep -av 'stack trace' "$temporary/output" | tail -n 1)
    fail "kubeadm says: $(printf %s "$reason" | tr -s '\n\t' '  ')"
}

require_version() {
    [ "$2" = "$3" ] || fail "$1 is ${2:-missing} after the install, and not $3"
}

# check-upgrade VERSION CURRENT_API_SERVER_VERSION PATCHES
do_check_upgrade() {
    make_temporary_folder
    [ -e /sys/fs/cgroup/cgroup.controllers ] || say cgroup v1
    say_lines kubelet </var/lib/kubelet/config.yaml
    [ -z "$3" ] || cat "$3"/kubeletconfiguration* 2>/dev/null | say_lines kubelet_patches
    if [ -z "$INSTALL" ] && offered=$(offered_versions "${1#v}"); then
        case $offered in *" ${1#v}-"*) say package found ;; *) say package missing ;; esac
    fi
    [ -n "$2" ] || return 0
    { crictl images --output json || ctr --namespace k8s.io images list --quiet; } 2>/dev/null |
        grep -qF "/kube-apiserver:$1" && say images found
    kubeadm certs check-expiration --output json 2>/dev/null | say_lines certificates
    # At the running version, whatever differs was edited by hand or comes from a patch.
    kubeadm upgrade diff "$2" --context-lines 0 >"$temporary/diff" && say compared true
    say_lines diff <"$temporary/diff"
    [ -z "$3" ] || grep -rhoE -- '--[a-z0-9-]+' "$3" | say_lines patched
}

as_admin() { kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 5s "$@"; }
api_server_is_ready() { as_admin --server "https://$1" get --raw /readyz >/dev/null 2>&1; }

# within SECONDS COMMAND...: repeats the command until it succeeds.
within() {
    deadline=$(($(date +%s) + $1))
    shift
    until "$@"; do
        [ "$(date +%s)" -lt $deadline ] || return
        sleep 1
    done
}

have_ended() { ! kill -0 "$@" 2>/dev/null; }

# While kubeadm restarts this host's etcd, its API server keeps its connections and lets their
# requests hang, long enough for the kubelets on them to go NotReady. Restarting the API server
# first makes them reconnect to the others.
move_clients_to_other_api_servers() {
    [ -e $MANIFESTS/etcd.yaml ] || return 0
    endpoint=$(sed -n 's/.*advertise-address.endpoint: //p' $MANIFESTS/kube-apiserver.yaml | tr -d "'\"")
    address=$(printf %s "${endpoint%:*}" | tr -d '[]')
    servers=$(as_admin --namespace kube-system get pods --selector component=kube-apiserver --output name | wc -l)
    # An API server that an earlier attempt left unwell is for kubeadm to mend.
    [ "$servers" -gt 1 ] && api_server_is_ready "$endpoint" || return 0
    pid=$(grep -lx kube-apiserver /proc/[0-9]*/comm 2>/dev/null | cut -d / -f 3 | while read -r each; do
        tr '\0' '\n' <"/proc/$each/cmdline" | grep -qxF -- "--advertise-address=$address" && echo "$each"
    done)
    [ -n "$pid" ] || return 0
    echo "Restarting the API server at $endpoint, so that its clients move to the others"
    kill $pid
    # By then it has answered its requests, and only open watches keep it from ending.
    within 10 have_ended $pid || kill -KILL $pid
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
    [ ! -e $MANIFESTS/etcd.yaml ] || has kubectl || install_packages "$1" kubectl
    move_clients_to_other_api_servers
    if [ "$2" = apply ]; then run_kubeadm upgrade apply "$1" --yes; else run_kubeadm upgrade node; fi
}

do_upgrade_kubelet() {
    install_packages "$1" kubelet kubectl
    require_version kubelet "$(kubelet --version | cut -d ' ' -f 2)" "$1"
    systemctl daemon-reload && systemctl restart kubelet || fail "the kubelet could not be restarted"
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
    fi
    systemctl enable kubelet
    printf '%s\n' "$INPUT" >"$temporary/config"
    run_kubeadm join --config "$temporary/config"
}

do_reset() {
    make_temporary_folder
    # Offramp has removed the etcd member. The phase that is skipped would also delete its data.
    [ ! -e $MANIFESTS/etcd.yaml ] || sed -n 's/.*--data-dir=//p' $MANIFESTS/etcd.yaml >$STATE/etcd-data-dir
    run_kubeadm reset --force --skip-phases=remove-etcd-member
    ! systemctl is-active kubelet || fail "the kubelet still runs after kubeadm reset"
    [ -z "$(crictl ps --quiet)" ] || fail "containers still run after kubeadm reset"
    [ ! -e /etc/kubernetes/kubelet.conf ] || fail "kubeadm reset has left kubelet.conf"
    [ ! -s $STATE/etcd-data-dir ] || rm -rf "$(cat $STATE/etcd-data-dir)/member" $STATE/etcd-data-dir
}

# reboot BOOT_ID: does nothing if the host has rebooted since it had that ID.
do_reboot() {
    [ "$1" = "$(boot_id)" ] || return 0
    sync
    reboot || systemctl reboot || fail "the reboot command exited with status $?"
}

do_run() { "$@"; }

verb=$1
shift
"do_$(echo "$verb" | tr - _)" "$@" </dev/null
