# Kubernetes's packages from dnf or yum, past the `exclude` that Kubernetes's manual sets.

rpm_manager() { if has dnf; then dnf "$@"; else yum "$@"; fi; }

# dnf_with OPTIONS PACKAGE...
dnf_with() {
    options=$1
    shift
    for name; do shift; set -- "$@" "$name-$number-*"; done
    if has dnf5; then
        set -- '--setopt=disable_excludes=*' "$@"
    else
        set -- --disableexcludes=all --disableplugin=versionlock "$@"
    fi
    # shellcheck disable=SC2086 # There may be several options.
    logged rpm_manager install $options "--setopt=reposdir=$work/sources" "--setopt=cachedir=$work/cache" \
        --setopt=keepcache=1 --setopt=metadata_expire=-1 '--setopt=*.skip_if_unavailable=1' "$@"
}

# Told no, it exits with status 1 even if the transaction is sound.
dnf_resolve() {
    rm -rf "$work/cache"
    dnf_with --assumeno "$@" || grep -qE '^(Operation aborted|Exiting on user command)' "$temporary/output"
}

# A test of the transaction also checks the signatures and the disk space.
dnf_download() { dnf_with "-y --setopt=tsflags=test" "$@"; }

dnf_install() {
    : >"$temporary/output"
    dnf_with -y "$@" || return
    locks=$(rpm_manager '--disablerepo=*' versionlock list 2>/dev/null)
    for name; do
        printf '%s\n' "$locks" | grep -qE "^([0-9]+:)?$name-[0-9]|^Package name: $name$" || continue
        logged rpm_manager '--disablerepo=*' versionlock delete "$name" &&
            logged rpm_manager '--disablerepo=*' versionlock add "$name" || return
    done
}

# dnf_unpack PACKAGE FOLDER
dnf_unpack() {
    has cpio && mkdir -p "$2" &&
        rpm2cpio "$(find "$work/cache" -name "$1-$number-*.rpm" | head -n 1)" | (cd "$2" && cpio -id --quiet)
}
