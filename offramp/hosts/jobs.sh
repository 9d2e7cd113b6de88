# Jobs. Each has a folder, whose creation is what lets it start only once.

# The script is unlinked before it runs, because it may hold a join token.
# shellcheck disable=SC2016
RUN_JOB='cd "$1" && exec 3<script && rm script && echo $$ >pid || exit
sh <&3 >log 2>&1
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
    mkdir -p "$STATE/jobs" || fail "$STATE cannot be written"
    find "$STATE/jobs" -mindepth 1 -maxdepth 1 -mtime +30 -exec rm -rf {} +
    if mkdir "$job" 2>/dev/null; then
        write_job || not_started "$job cannot be written"
        if [ "$2" = wait ]; then
            sh "$job/run" "$job"
        elif [ -d /run/systemd/system ] && has systemd-run; then
            # systemd may end all of a user's processes when the ssh session closes. And after an
            # update of libc, needrestart would restart the unit that is making that update.
            said=$(systemd-run --quiet --collect --property RefuseManualStop=yes --unit "offramp-$1" \
                sh "$job/run" "$job" 2>&1) || not_started "systemd-run says: $said"
        else
            setsid sh "$job/run" "$job" >/dev/null 2>&1 &
        fi
    fi
    [ -d "$job" ] || fail "$STATE cannot be written"
    report_job "$job"
}

# A plan's check has used the login's proxy, so the job does too.
write_job() {
    boot_id >"$job/boot" && printf '%s\n' "$RUN_JOB" >"$job/run" || return
    { export -p | grep -i '^export [a-z]*_proxy='; printf '%s\n' "$INPUT"; } >"$job/script"
}

# Whoever unlinks the script has the job, so one that did start is never forgotten.
not_started() {
    if rm "$job/script" 2>/dev/null || [ ! -e "$job/log" ]; then
        rm -rf "$job"
        fail "$1"
    fi
}

do_forget_job() { is_running "$STATE/jobs/$1" || rm -rf "${STATE:?}/jobs/$1"; }

is_from_this_boot() { [ "$(cat "$1/boot" 2>/dev/null)" = "$(boot_id)" ]; }

is_running() {
    is_from_this_boot "$1" || return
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
    if [ -s "$1/boot" ] && ! is_from_this_boot "$1"; then
        say host rebooted
    elif [ "$(systemctl is-system-running 2>/dev/null)" = stopping ]; then
        say host stopping
    fi
    if [ -s "$1/status" ]; then
        say job "$(cat "$1/status")"
        grep -a '^offramp \(reason\|needed\) ' "$1/log" | tail -n 1 | cut -c 1-2000
        tail -n 1 "$1/log" | grep -a '^{' | cut -c 1-1000 | say_lines printed
    else
        say job "$state"
    fi
}
