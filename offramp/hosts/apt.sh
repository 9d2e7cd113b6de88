# Kubernetes's packages from apt. Its lists are in `work` too, so it needs none of the host's locks
# until dpkg runs.

export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1

# apt_with SOURCES ARGUMENT...
apt_with() {
    cat >"$temporary/apt.conf" <<END
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Dir::Etc::sourcelist "/dev/null";
Dir::Etc::sourceparts "$work/$1";
Dir::State::lists "$work/lists";
Dir::Cache "$work/cache";
Dir::Cache::archives "$work/cache/archives";
APT::Get::List-Cleanup "false";
Acquire::Languages "none";
DPkg::Lock::Timeout "600";
DPkg::Options:: "--force-confold";
END
    shift
    logged apt-get --config-file "$temporary/apt.conf" --quiet "$@"
}

# apt_get_install OPTION PACKAGE...
# The holds are never lifted, so that no failure leaves the packages free to be upgraded.
apt_get_install() {
    option=$1
    shift
    for name; do shift; set -- "$@" "$name=$number-*"; done
    apt_with sources install "$option" --yes --no-remove --allow-downgrades --allow-change-held-packages "$@"
}

# Another source may be broken or slow, so it is asked only if a package needs something from it.
apt_resolve() {
    rm -rf "$work/lists"
    mkdir -p "$work/lists/partial" "$work/cache/archives/partial"
    if [ -n "$(ls /var/lib/dpkg/updates 2>/dev/null)" ] && [ -z "$(pids_of dpkg)" ]; then
        fail "dpkg was interrupted on it earlier. There, run: dpkg --configure -a"
    fi
    if [ -n "$(ls "$work/own")" ]; then
        apt_with own update
        for list in /var/lib/apt/lists/*_*; do
            # An old list of Kubernetes's own would hide that its source is broken now.
            echo "$list" | tr _ / | grep -qE "($BEFORE_MINOR)1\.$minor/" || ln -s "$list" "$work/lists" 2>/dev/null
        done
        apt_get_install --simulate "$@" && return
        find "$work/lists" -type l -delete
        grep -qE 'Depends:|[Uu]nmet dependencies' "$temporary/output" || return
    fi
    apt_with sources update
    apt_get_install --simulate "$@"
}

# The host's lists may be so old that a mirror no longer has their files.
apt_download() {
    apt_get_install --download-only "$@" && return
    find "$work/lists" -type l -delete
    apt_with sources update
    apt_get_install --download-only "$@"
}

apt_install() {
    : >"$temporary/output"
    apt_get_install --fix-missing "$@"
    status=$?
    within 300 apt-mark hold "$@" || fail "apt-mark could not hold $*"
    return $status
}

# apt_unpack PACKAGE FOLDER
apt_unpack() { dpkg-deb --extract "$work/cache/archives/$1_$number"-*.deb "$2"; }
