# Rebooting, and whether that is needed.

do_needs_reboot() {
    if [ -e /var/run/reboot-required ]; then
        say needed true
    elif has needs-restarting; then
        ask_for_hint needs-restarting --reboothint
    elif [ -e /etc/debian_version ]; then
        # On plain Debian, nothing creates that file for a new kernel.
        changed=$(stat -c %Z /boot/vmlinu* 2>/dev/null | sort -n | tail -n 1)
        if [ "${changed:-0}" -gt "$(sed -n 's/^btime //p' /proc/stat)" ]; then
            say needed true
        else
            say needed false
        fi
    elif has dnf; then
        ask_for_hint dnf '--disablerepo=*' needs-restarting --reboothint
    else
        fail "the host has no needs-restarting, and is not Debian or Ubuntu"
    fi
}

do_uptime() { say uptime "$(cut -d . -f 1 /proc/uptime)"; }

# It exits with status 1 both for yes and for an error.
ask_for_hint() {
    hint=$("$@" 2>&1) && say needed false && return
    case $hint in
    *"eboot is required"*) say needed true ;;
    *) fail "$1 says: $(printf %s "$hint" | tail -n 2 | tr '\n' ' ')" ;;
    esac
}

# reboot BOOT_ID: does nothing if the host has rebooted since it had that ID.
do_reboot() {
    [ "$1" = "$(boot_id)" ] || return 0
    sync
    said=$(reboot 2>&1 || systemctl reboot 2>&1) || fail "the reboot command says: $(printf %s "$said" | tr '\n' ' ')"
}
