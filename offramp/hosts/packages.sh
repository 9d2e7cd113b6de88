# Packages. INSTALL is the command that installs them, quoted for a shell; or empty for apt or dnf.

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
