# Kubernetes's packages. The package manager works on a copy of the host's sources, in `work`, so
# a check changes nothing and a failure leaves the sources as they were.
#
# apt.sh and dnf.sh each have these, which take package names and install them at `number`:
# MANAGER_resolve, MANAGER_download and MANAGER_install.

# The part of an address before the minor version, at Kubernetes's repository and its mirrors.
BEFORE_MINOR='core(:|%3[Aa])?/stable(:|%3[Aa])?/v|(kubernetes|k8s)[-_/]v?'
# CRI-O's repository has the same layout and the same versions.
OTHER_LINES='^[[:space:]]*#|cri-?o'

source_files() {
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources \
        /etc/yum.repos.d/*.repo; do
        [ -f "$file" ] && echo "$file"
    done
}

# names_minor FILE PATTERN: whether it has Kubernetes's repository for such a minor version.
names_minor() { grep -vE "$OTHER_LINES" "$1" | grep -qE "://.*($BEFORE_MINOR)1\.$2([^0-9]|$)"; }

files_naming_minor() {
    source_files | while read -r file; do names_minor "$file" "$1" && echo "$file"; done
}

# Prints a source file as the version needs it. If the host has such a source, nothing moves.
at_minor() {
    if [ -n "$has_its_source" ]; then
        cat "$1"
    else
        sed -E "/$OTHER_LINES/!s#(://[^ ]*($BEFORE_MINOR)1\.)[0-9]+#\1$minor#g" "$1"
    fi
}

# use_version VERSION FOLDER
use_version() {
    number=${1#v} work=$2
    minor=${number#*.} minor=${minor%.*}
    has_its_source=$(files_naming_minor "$minor")
    if has apt-get; then
        manager=apt
    elif has dnf || has yum; then
        manager=dnf
    else
        fail "the host has neither apt nor dnf; set install"
    fi
}

# A source may hold a password, so only root can read these copies.
copy_sources() {
    rm -rf "$work/sources" "$work/own"
    mkdir -p "$work" && mkdir -m 700 "$work/sources" "$work/own" || fail "$work cannot be written"
    source_files | while read -r file; do
        copy=$(printf %s "${file#/etc/}" | tr / _)
        at_minor "$file" >"$work/sources/$copy"
        if names_minor "$work/sources/$copy" "$minor"; then cp "$work/sources/$copy" "$work/own"; fi
    done
}

packages_fail() {
    fail "$manager says: $(its_reason '^(E|W): |^Error|^ *Problem[ 0-9]*:|^Problem repo|Depends:|^  - |^dpkg: error|^Failed|^No match')"
}

# check_packages VERSION PACKAGE...
check_packages() {
    [ -z "$INSTALL" ] || return 0
    require_room "$DOWNLOADS" 300
    require_room /usr/bin 300
    use_version "$1" "$scratch/work"
    shift
    copy_sources
    "${manager}_resolve" "$@" || packages_fail
}

# fetch_packages VERSION PACKAGE...
fetch_packages() {
    [ -z "$INSTALL" ] || return 0
    require_room /usr/bin 300
    use_version "$1" "$DOWNLOADS/$1"
    shift
    find "$DOWNLOADS" -mindepth 1 -maxdepth 1 ! -path "$work" -exec rm -rf {} + 2>/dev/null
    rm -f "$work/fetched"
    copy_sources
    { "${manager}_resolve" "$@" && "${manager}_download" "$@"; } || packages_fail
    touch "$work/fetched"
}

# install_packages VERSION PACKAGE...: needs no network if they were fetched.
install_packages() {
    if [ -n "$INSTALL" ]; then
        own_install "$@"
        return
    fi
    [ -e "$DOWNLOADS/$1/fetched" ] || fetch_packages "$@"
    use_version "$1" "$DOWNLOADS/$1"
    shift
    "${manager}_install" "$@" && return
    rm -f "$work/fetched" # The next attempt begins afresh.
    packages_fail
}

# finish_packages VERSION: once all is installed, the host's own source follows.
finish_packages() {
    [ -z "$INSTALL" ] || return 0
    use_version "$1" "$DOWNLOADS/$1"
    files_naming_minor '[0-9]+' | while read -r source; do
        at_minor "$source" >"$temporary/source" && ! cmp -s "$source" "$temporary/source" &&
            replace_file "$source" <"$temporary/source"
    done
    rm -rf "$work"
}
