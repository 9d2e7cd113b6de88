# A distribution that is one program, which comes from its release or from a mirror of that.
#
# Offramp sets RELEASE, the address of the folder for the version, and NAME, the program's name.
# The distribution's part has `release_files`, which sets `asset` and `sums` for an architecture.

# download FILE TO [--head]
download() {
    address=$RELEASE/$(printf %s "$1" | sed 's/+/%2B/g') to=$2
    shift 2
    if has curl; then
        logged curl --fail --silent --show-error --location --netrc-optional --retry 2 \
            --connect-timeout 20 --speed-limit 1000 --speed-time 60 --output "$to" "$@" "$address"
    elif has wget; then
        logged wget -q ${1:+--spider} -T 60 -O "$to" "$address"
    else
        fail "the host has neither curl nor wget; set install"
    fi || fail "$address cannot be downloaded: $(its_reason '^(curl|wget):')"
}

# Sets `asset`, and `checksum` to the one that is published for it.
read_checksum() {
    case $(uname -m) in
    x86_64) release_files amd64 ;;
    aarch64 | arm64) release_files arm64 ;;
    arm*) release_files arm ;;
    *) release_files "$(uname -m)" ;;
    esac
    download "$sums" "$temporary/sums"
    checksum=$(tr -d '*\r' <"$temporary/sums" | awk -v name="$asset" '$2 == name {print $1; exit}')
    [ -n "$checksum" ] || fail "$RELEASE/$sums has no checksum for $asset"
}

require_own_program() {
    [ -n "$program" ] || fail "$NAME is not installed on it"
    if rpm --query --file "$program" >/dev/null 2>&1 || dpkg-query --search "$program" >/dev/null 2>&1; then
        fail "$program belongs to a package, so set install to a command that upgrades that package"
    fi
    require_room "$(dirname "$program")" 400
}

do_check_upgrade() {
    [ -z "$INSTALL" ] || return 0
    make_temporary_folder
    require_own_program
    require_room "$DOWNLOADS" 400
    read_checksum
    download "$asset" "$temporary/start" --head
}

# fetch_release VERSION: leaves the program, checked, at `fetched`.
fetch_release() {
    fetched=$DOWNLOADS/$1/$NAME
    [ ! -e "$fetched" ] || return 0
    rm -rf "$DOWNLOADS"
    mkdir -p "$DOWNLOADS/$1" || fail "$DOWNLOADS cannot be written"
    read_checksum
    download "$asset" "$fetched.download"
    if [ "$(sha256sum <"$fetched.download" | cut -d ' ' -f 1)" != "$checksum" ]; then
        rm -rf "$DOWNLOADS"
        fail "$RELEASE/$asset does not have its published checksum"
    fi
    case $asset in
    *.tar.gz) tar -xzf "$fetched.download" -C "$DOWNLOADS/$1" && mv "$DOWNLOADS/$1/bin/$NAME" "$fetched.download" ;;
    esac || fail "$asset cannot be unpacked"
    chmod 755 "$fetched.download" && sync "$fetched.download" && mv "$fetched.download" "$fetched"
}

do_fetch() {
    [ -z "$INSTALL" ] || return 0
    make_temporary_folder
    require_own_program
    fetch_release "$1"
}

# install_release VERSION
install_release() {
    if [ -n "$program" ] && [ "$(version_of "$program")" = "$1" ]; then
        return
    elif [ -n "$INSTALL" ]; then
        own_install "$1" "$NAME"
        program=${program:-$(command -v "$NAME")}
    elif [ -n "$program" ]; then
        fetch_release "$1"
        replace_file "$program" <"$fetched" || fail "$program cannot be replaced"
    else
        fetch_release "$1"
        program=/usr/local/bin/$NAME
        cp "$fetched" "$program.new" && mv "$program.new" "$program" || fail "$program cannot be written"
        # As k3s's installer does. The policy has this label only where SELinux is in use.
        chcon -t container_runtime_exec_t "$program" 2>/dev/null
    fi
    require_version "$NAME" "$(version_of "$program")" "$1"
}

# Prints the arguments of the running program, one on each line.
arguments_of() { tr '\0' '\n' <"/proc/$1/cmdline" | sed 1d; }

# After SIGTERM it would keep its connections for a minute, while it has no etcd.
kill_api_server() { pids_of kube-apiserver | xargs -r kill -KILL; }

# why_unit_failed UNIT
why_unit_failed() {
    journalctl --unit "$1" --lines 200 --output cat >"$temporary/output" 2>/dev/null
    its_reason 'level=fatal|^Error: '
}
