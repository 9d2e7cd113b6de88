# The start of every program that Offramp runs on a host, as root. Offramp puts INPUT in front,
# which holds the script of a job or a configuration, and the other parts after it.
#
# A program answers in lines of the form "offramp KEY VALUE". All other output stays on the host.

PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH
STATE=/var/lib/offramp
DOWNLOADS=/var/cache/offramp
MANIFESTS=/etc/kubernetes/manifests
export LC_ALL=C HOME="${HOME:-/root}"
umask 022
cd / || exit
echo # The login may have printed half a line.

say() { printf 'offramp %s %s\n' "$1" "$2"; }
say_lines() { sed "s/^/offramp $1 /"; echo; }
fail() { say reason "$1"; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }
boot_id() { cat /proc/sys/kernel/random/boot_id; }
pids_of() { grep -lx "$1" /proc/[0-9]*/comm 2>/dev/null | cut -d / -f 3; }
pids_in_pods() { grep -l kubepods /proc/[0-9]*/cgroup 2>/dev/null | cut -d / -f 3; }
no_pod_runs() { [ -z "$(pids_in_pods)" ]; }

# A login reads these. A job and a pod do not, and must take the same way to a mirror.
use_the_hosts_proxy() {
    for name in http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY; do
        value=$(sed -nE "s/^ *(export +)?$name=//p" /etc/environment 2>/dev/null | tail -n 1 | tr -d "\"'\r")
        [ -z "$value" ] || [ -n "$(printenv "$name")" ] || export "$name=$value"
    done
}

# Sets `temporary`, which only root can read, and TMPDIR for programs that drop their rights.
make_temporary_folder() {
    for parent in /tmp /var/tmp /run; do
        has_room "$parent" 20 && scratch=$(mktemp -d "$parent/offramp.XXXXXX" 2>/dev/null) && break
    done
    [ -n "$scratch" ] || fail "none of /tmp, /var/tmp and /run can be written"
    trap 'rm -rf "$scratch"' EXIT
    temporary=$scratch/own
    export TMPDIR="$scratch/shared"
    chmod 711 "$scratch" && mkdir -m 700 "$temporary" && mkdir -m 1777 "$TMPDIR"
}

# has_room PATH MEGABYTES: the path itself need not exist yet.
has_room() {
    place=$1
    until [ -e "$place" ]; do place=$(dirname "$place"); done
    [ -w "$place" ] && [ "$(df -Pk "$place" | awk 'END {print $4}')" -ge $(($2 * 1024)) ]
}

require_room() { has_room "$1" "$2" || fail "$1 is read-only, or has less than $2 MB free"; }

# logged COMMAND...: also keeps its output, from which `its_reason` takes the lines that match.
logged() {
    { "$@" 2>&1; echo $? >"$temporary/status"; } | tee -a "$temporary/output"
    [ "$(cat "$temporary/status")" = 0 ]
}

its_reason() {
    { grep -aE "$1" "$temporary/output" || grep -av '^ *$' "$temporary/output" | tail -n 1; } |
        awk '!seen[$0]++' | head -n 6 | tr -s '\n\t ' '   '
}

# replace_file FILE: gives it the content on standard input in one step. Its mode, its owner and
# its SELinux label stay, and so does a link to it.
replace_file() {
    file=$(readlink -f "$1")
    draft=$(dirname "$file")/.offramp.tmp~
    if cp -p "$file" "$draft" && cat >"$draft"; then
        chcon --reference="$file" "$draft" 2>/dev/null
        sync "$draft"
        mv -f "$draft" "$file" && return
    fi
    rm -f "$draft"
    return 1
}

# within SECONDS COMMAND...: repeats the command until it succeeds. The clock may be set meanwhile.
within() {
    deadline=$(($(cut -d . -f 1 /proc/uptime) + $1))
    shift
    until "$@"; do
        [ "$(cut -d . -f 1 /proc/uptime)" -lt "$deadline" ] || return
        sleep 1
    done
}

require_version() {
    [ "$2" = "$3" ] || fail "$1 is ${2:-missing} after the install, and not $3"
}

# own_install VERSION NAME...: INSTALL is the user's command for that, quoted for a shell.
own_install() { eval "$INSTALL \"\$@\"" || fail "the install command exited with status $?"; }

do_run() { (unset LC_ALL; "$@"); }

use_the_hosts_proxy
