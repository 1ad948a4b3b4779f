# shellcheck shell=bash
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Fetches programs and libraries from a Debian suite that is newer than this
# machine. Needs common.sh, fetch.sh and a finished build.
: "${work:?}"

# No version is pinned, as the suite keeps only its latest. Remove a fetched
# folder to move on to that.
debian_suite=forky
debian_libs=usr/lib/x86_64-linux-gnu

# debian_make_loadable DIR: fits what is unpacked in DIR to this machine's
# glibc, and checks that it lacks nothing. The C++ runtime is .build/runtime's.
debian_make_loadable() {
    local search=$1/$debian_libs:$work/runtime/lib files report
    mapfile -t files < <(find "$1" -type f \
        \( -path "$1/usr/bin/*" -o -path "$1/$debian_libs/*.so*" \))
    "$work/obj/xe_backdate" "${files[@]}" || return
    report=$(LD_LIBRARY_PATH=$search ldd -r "${files[@]}" 2>&1) || return
    # UCX's libraries find each other's symbols in the program that loads them.
    ! grep -v 'symbol: uc[a-z]_' <<<"$report" |
        grep -E 'not found|undefined symbol'
}

debian_unpack() {
    local dir=$1 adjust=$2
    shift 2
    rm -rf "$dir"
    unpack_debian "$debian_suite" "$dir" "$@" && "$adjust" "$dir" &&
        debian_make_loadable "$dir" &&
        dpkg-deb --field "$work/apt/$debian_suite/debs/$1"_*.deb Version \
            >"$dir/version"
}

debian_fetch_now() {
    local packages=${*:3}
    stamp_is "$1/.stamp" "$debian_suite $packages" && return

    [[ $(type -P apt-get) ]] ||
        die "fetching $packages takes apt-get: use a Debian machine or container."
    step "fetching $packages from Debian $debian_suite" debian_unpack "$@"
    echo "$debian_suite $packages" >"$1/.stamp"
}

# debian_fetch DIR ADJUST PACKAGE...: makes DIR hold the packages, as the
# function ADJUST leaves them, and DIR/version the first one's version.
debian_fetch() {
    stamp_is "$1/.stamp" "$debian_suite ${*:3}" || locked debian_fetch_now "$@"
}
