# shellcheck shell=bash
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Fetches the pinned dependencies. Needs common.sh.
: "${root:?}" "${work:?}"

# conda-forge packages the Level Zero loader without its headers.
ze_headers_suite=trixie
ze_headers_version=1.20.6

find_conda() {
    local conda
    conda=$(type -P micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" |
        head -n 1) || true
    [[ $conda ]] || die "install micromamba, mamba or conda (Miniforge has" \
        "the last two) and put it on PATH."
    echo "$conda"
}

# fetch_conda NAME: makes .build/NAME hold the packages of deps/NAME.txt.
fetch_conda() {
    local prefix=$work/$1 specs conda
    mapfile -t specs < <(grep -v '^#' "$root/buildlib/deps/$1.txt")
    stamp_is "$prefix/.stamp" "$prefix ${specs[*]}" && return

    conda=$(find_conda) || exit
    rm -rf "$prefix"
    step "fetching ${specs[*]}" "$conda" create --yes --prefix "$prefix" \
        --override-channels --channel conda-forge "${specs[@]}"
    echo "$prefix ${specs[*]}" >"$prefix/.stamp"
}

python_stamp() {
    echo "$work $(cat "$root"/buildlib/deps/{"$1","$2-wheels"}.txt)"
}

python_is_fetched() {
    stamp_is "$work/$1/.$2-wheels" "$(python_stamp "$@")"
}

python_fetch_now() {
    python_is_fetched "$@" && return
    fetch_conda "$1"
    step "fetching the packages of $2-wheels.txt" "$work/$1/bin/python" -I \
        -m pip install --no-deps --no-cache-dir --only-binary :all: \
        --requirement "$root/buildlib/deps/$2-wheels.txt"
    python_stamp "$@" >"$work/$1/.$2-wheels"
}

# fetch_python NAME LIST: makes .build/NAME hold the Python of deps/NAME.txt, and
# adds the PyPI packages of deps/LIST-wheels.txt. Unlike the others, it locks.
fetch_python() {
    python_is_fetched "$@" || locked python_fetch_now "$@"
}

# private_apt SUITE ARGS...: apt-get with a state that the system never sees.
private_apt() {
    local state=$work/apt/$1
    shift
    apt-get -o Dir::Etc::SourceList="$state/sources.list" \
        -o Dir::Etc::SourceParts=/nonexistent \
        -o Dir::State::Lists="$state/lists" -o Dir::State::status=/dev/null \
        -o Dir::Cache="$state/cache" -o APT::Sandbox::User="$(id -un)" "$@"
}

# unpack_debian SUITE DIR PACKAGE...: unpacks packages of a Debian suite into
# DIR, from the first of this machine's mirrors that has them.
unpack_debian() {
    local suite=$1 dir=$2 state=$work/apt/$1 mirror deb
    local keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    shift 2

    # shellcheck disable=SC2016 # apt expands the field
    for mirror in $(apt-get indextargets --no-release-info \
        --format '$(REPO_URI)' | sort -u | grep -E '/debian/?$'); do
        rm -rf "$state/debs"
        mkdir -p "$state"/{lists/partial,cache,debs} "$dir"
        echo "deb [signed-by=$keyring] $mirror $suite main" \
            >"$state/sources.list"
        private_apt "$suite" update || continue
        (cd "$state/debs" && private_apt "$suite" download "$@") || continue
        for deb in "$state"/debs/*.deb; do
            dpkg-deb --extract "$deb" "$dir" || return
        done
        return 0
    done
    return 1
}

# Prints the folder that holds level_zero/ze_api.h.
find_ze_headers() {
    local dir=$work/apt/headers

    if [[ ${ZE_INCLUDE_DIR:-} ]]; then
        echo "$ZE_INCLUDE_DIR"
    elif unpack_debian "$ze_headers_suite" "$dir" \
        "libze-dev=$ze_headers_version-*" >"$work/step.log" 2>&1; then
        echo "$dir/usr/include"
    else
        echo /usr/include
    fi
}

# Completes the loader in .build/runtime with headers and a pkg-config file.
fetch_ze_headers() {
    local prefix=$work/runtime headers loader
    [[ -f $prefix/lib/pkgconfig/level-zero.pc ]] && return

    say "fetching the Level Zero headers"
    headers=$(find_ze_headers)/level_zero
    grep -qs zeInitDrivers "$headers/ze_api.h" ||
        die "install the Level Zero headers, 1.18 or later (libze-dev or" \
            "level-zero-devel), or set ZE_INCLUDE_DIR to the folder that" \
            "holds level_zero/ze_api.h."

    cp -R "$headers" "$prefix/include/"
    loader=$(readlink "$prefix/lib/libze_loader.so.1")
    ln -sf "$loader" "$prefix/lib/libze_loader.so"
    cat >"$prefix/lib/pkgconfig/level-zero.pc" <<EOF
prefix=$prefix
includedir=\${prefix}/include
libdir=\${prefix}/lib

Name: level-zero
Description: Level Zero loader and headers
Version: ${loader#libze_loader.so.}
Cflags: -I\${includedir} -I\${includedir}/level_zero
Libs: -L\${libdir} -lze_loader
EOF
}
