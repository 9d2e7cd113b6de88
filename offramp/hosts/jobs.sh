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
