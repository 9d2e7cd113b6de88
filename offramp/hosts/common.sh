# The start of every program that Offramp runs on a host, as root. Offramp puts INPUT in front,
# which holds the script of a job or a configuration, and the other parts after it.
#
# A program answers in lines of the form "offramp KEY VALUE". All other output stays on the host.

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

# within SECONDS COMMAND...: repeats the command until it succeeds.
within() {
    deadline=$(($(date +%s) + $1))
    shift
    until "$@"; do
        [ "$(date +%s)" -lt $deadline ] || return
        sleep 1
    done
}

do_run() { "$@"; }
