# Rebooting, and whether that is needed.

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

# reboot BOOT_ID: does nothing if the host has rebooted since it had that ID.
do_reboot() {
    [ "$1" = "$(boot_id)" ] || return 0
    sync
    reboot || systemctl reboot || fail "the reboot command exited with status $?"
}
