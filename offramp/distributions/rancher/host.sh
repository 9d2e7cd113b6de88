# The steps of k3s and RKE2 on a host, which differ mostly in NAME. SERVER and AGENT are their units.

SETTINGS=/etc/rancher/$NAME
PATH=$PATH:/opt/bin:/opt/$NAME/bin

unit=
for each in "$SERVER" "$AGENT"; do
    if systemctl is-active --quiet "$each" || systemctl is-enabled --quiet "$each" 2>/dev/null; then
        unit=${unit:-$each}
    fi
done
command_line=$(systemctl show --property ExecStart "${unit:-$SERVER}")
program=$(printf %s "$command_line" | sed -n 's/.*{ path=\([^ ]*\) .*/\1/p')
[ -x "$program" ] || program=$(command -v "$NAME")
data=$({
    cat "$SETTINGS/config.yaml" "$SETTINGS"/config.yaml.d/*.yaml 2>/dev/null | sed -n 's/^data-dir: *//p'
    printf '%s\n' "$command_line" | sed -nE 's/.* (--data-dir|-d)[= ]([^ ]+).*/\2/p'
} | tail -n 1 | tr -d "\"'\r")
data=${data:-/var/lib/rancher/$NAME}

release_files() {
    sums=sha256sum-$1.txt
    case $NAME-$1 in
    k3s-amd64) asset=k3s ;;
    k3s-arm) asset=k3s-armhf ;;
    k3s-*) asset=k3s-$1 ;;
    *) asset=$NAME.linux-$1.tar.gz ;;
    esac
}

version_of() { "$1" --version | awk 'NR == 1 {print $3}'; }

do_etcd_keys() {
    keys=$data/server/tls/etcd
    say_etcd_keys "$keys/server-ca.crt" "$keys/client.crt" "$keys/client.key"
}

# The units tell systemd when they are ready, and have no time limit of their own.
restart_unit() {
    timeout 900 systemctl restart "$1" || fail "$1 has not started: $(why_unit_failed "$1")"
}

# The installer is not run again, because it would drop the arguments that it was first given.
do_upgrade() {
    make_temporary_folder
    [ -n "$unit" ] || fail "systemd runs neither $SERVER nor $AGENT on it"
    install_release "$1"
    systemctl daemon-reload
    restart_unit "$unit"
    rm -rf "$DOWNLOADS"
}

# invite server|agent: prints what a new machine needs in order to join.
do_invite() {
    make_temporary_folder
    if [ "$1" = server ]; then
        cp "$data/server/token" "$temporary/token"
    else
        "$program" token create "--data-dir=$data" --ttl 1h --description 'for Offramp' >"$temporary/token"
    fi 2>"$temporary/output" || fail "$NAME gave no join token: $(its_reason 'level=fatal')"
    say token "$(tail -n 1 "$temporary/token")"
    say version "$(version_of "$program")"
    # The program overwrites its own command line, so systemd is asked.
    say command "$(printf %s "$command_line" | sed -n 's/.* argv\[\]=\(.*\) ; ignore_errors=.*/\1/p')"
    for file in "$SETTINGS/config.yaml" "$SETTINGS"/config.yaml.d/*.yaml; do
        [ ! -e "$file" ] || { echo ---; cat "$file"; } | say_lines config
    done
}

# write_unit UNIT server|agent
write_unit() {
    cat >"/etc/systemd/system/$1.service" <<END
[Unit]
Description=$NAME $2, joined by Offramp
Wants=network-online.target
After=network-online.target

[Service]
Type=notify
ExecStartPre=-/sbin/modprobe -a br_netfilter overlay
ExecStart=$program $2
EnvironmentFile=-/etc/default/%N
EnvironmentFile=-/etc/sysconfig/%N
EnvironmentFile=-/etc/systemd/system/%n.env
Restart=always
RestartSec=5
TimeoutStartSec=0
Delegate=yes
KillMode=process
LimitNOFILE=1048576
TasksMax=infinity

[Install]
WantedBy=multi-user.target
END
}

# join VERSION server|agent: INPUT is its configuration, which comes after the host's own.
do_join() {
    make_temporary_folder
    install_release "$1"
    [ "$2" = server ] && unit=$SERVER || unit=$AGENT
    # An installer's unit may name another cluster, or start one of its own.
    write_unit "$unit" "$2" && mkdir -p "$SETTINGS/config.yaml.d" &&
        (umask 077 && printf '%s\n' "$INPUT" >"$SETTINGS/config.yaml.d/zz-offramp.yaml") ||
        fail "its unit and its configuration cannot be written"
    systemctl daemon-reload && systemctl enable "$unit"
    restart_unit "$unit"
    rm -rf "$DOWNLOADS"
}

# The uninstaller is not run, because it deletes local volumes too.
do_reset() {
    for each in "$SERVER" "$AGENT"; do systemctl disable --now "$each" 2>/dev/null; done
    kill_api_server
    if has "$NAME-killall.sh"; then "$NAME-killall.sh"; fi
    pids_in_pods | xargs -r kill -KILL
    ! systemctl is-active --quiet "$SERVER" "$AGENT" || fail "$NAME still runs"
    within 20 no_pod_runs || fail "containers still run after $NAME was stopped"
    # Containers' files may still be mounted below agent/containerd, which holds only images.
    find "$data/agent" -mindepth 1 -maxdepth 1 ! -name containerd ! -name images -exec rm -rf {} + 2>/dev/null
    rm -rf "${data:?}/server" /etc/rancher/node "$SETTINGS/$NAME.yaml" "$SETTINGS/config.yaml.d/zz-offramp.yaml" ||
        fail "the files of $NAME cannot be deleted"
}
