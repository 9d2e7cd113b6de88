# A host's part in a recovery of etcd. Each step can be repeated, and none deletes a member's data.
#
# The distribution gives etcd_data, describe_member, stop_control_plane, restore_into, start_etcd,
# start_control_plane and restart_kubelet.

RECOVERY=$STATE/recovery

# A folder beside etcd's own, on the same file system, so that one rename moves the data.
beside_data() {
    if mountpoint -q "$(etcd_data)"; then echo "$(etcd_data)/offramp-$1"; else echo "$(etcd_data).offramp-$1"; fi
}

# If a recovery has lost its first machine, what it has set aside elsewhere counts again.
database() {
    file=$(etcd_data)/member/snap/db
    if [ ! -e "$file" ] && [ -e "$RECOVERY/open.json" ]; then
        for file in "$(beside_data before)"-*/member/snap/db; do :; done
    fi
    echo "$file"
}

do_survey() {
    describe_member
    [ ! -s "$(database)" ] || say database true
    for name in open last; do
        [ ! -e "$RECOVERY/$name.json" ] || say_lines "$name" <"$RECOVERY/$name.json"
    done
    for file in "$RECOVERY"/*/set-aside; do
        [ ! -e "$file" ] || say aside "$(basename "$(dirname "$file")")"
    done
    do_diagnose
}

# read OFFSET BYTES
do_read() { say bytes "$(tail -c "+$(($1 + 1))" "$(database)" | head -c "$2" | base64 -w 0)"; }

do_restart_kubelet() { restart_kubelet; }

# step ID VERB ARGUMENT...: it runs to its end even if the command is killed, and the next one waits.
do_step() {
    trap '' HUP PIPE
    id=$1 own=$RECOVERY/$1 verb=$2
    shift 2
    (umask 077 && mkdir -p "$own") || fail "$RECOVERY cannot be written"
    exec 8>"$RECOVERY/step.lock" && flock 8
    make_temporary_folder
    restored=$(beside_data "restored-$id")
    "step_$(echo "$verb" | tr - _)" "$@" 8>&- && say ended true
}

step_note() { printf '%s\n' "$INPUT" >"$own/draft" && sync "$own/draft" && mv "$own/draft" "$RECOVERY/open.json"; }
step_finish() { [ ! -e "$RECOVERY/open.json" ] || mv "$RECOVERY/open.json" "$RECOVERY/last.json"; }
step_stop() { [ -e "$own/set-aside" ] || stop_control_plane; }
step_give_up() { rm -rf "$restored" "$restored.db" "$RECOVERY/open.json" && start_control_plane; }

# make-room BYTES: prints where a backup is to be put.
step_make_room() {
    rm -rf "$(beside_data restored)"-*
    size=${1:-$(stat -c %s "$(database)")}
    require_room "$(dirname "$restored")" $((size * 3 / 1048576 + 200))
    mkdir -p "$(dirname "$restored")" && say place "$restored.db"
}

# restore BUMP: from the backup that has been put there, or else from this member's own data.
step_restore() {
    umask 077
    [ -e "$restored.db" ] || cp "$(database)" "$restored.db" || fail "its data cannot be copied"
    restore_into "$restored" "$restored.db" "$1"
    [ -s "$restored/member/snap/db" ] || fail "the restore has left no data"
    rm -f "$restored.db"
    sync "$restored/member/snap/db" "$restored"/member/wal/*
}

step_set_aside() {
    aside=$(beside_data "before-$id")
    if [ ! -e "$own/set-aside" ] && [ -e "$(etcd_data)/member" ]; then
        mkdir -p "$aside" && chmod 700 "$aside" && mv -T "$(etcd_data)/member" "$aside/member" || fail "its data cannot be moved"
    fi
    touch "$own/set-aside" && sync "$own"
    [ ! -e "$aside" ] || say place "$aside"
}

step_start_restored() {
    if [ -e "$restored/member" ]; then
        mkdir -p "$(etcd_data)" && chmod 700 "$(etcd_data)" && mv -T "$restored/member" "$(etcd_data)/member" ||
            fail "the restored data cannot be moved"
        rm -rf "$restored"
    fi
    [ -e "$(etcd_data)/member" ] || fail "the restored data is gone"
    [ ! -e "$own/bumped" ] || say bumped true
    start_etcd ""
}

# join MEMBERS
step_join() { start_etcd "$1"; }
step_start() { start_control_plane; }
