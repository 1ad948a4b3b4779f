# shellcheck shell=bash
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Builds in .build/obj and installs into .build/install.
# CONFIGURE_FLAGS adds to configure's arguments.

# shellcheck source=buildlib/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=buildlib/fetch.sh
. "$root/buildlib/fetch.sh"

build_tool() {
    PATH=$work/build/bin:$PATH "$@"
}

build_make() {
    build_tool make -C "$work/obj" -j "$(nproc)" "$@"
}

configure_build() {
    local flags
    read -ra flags <<<"${CONFIGURE_FLAGS:-}"
    rm -rf "$work/obj" "$work/install"
    mkdir "$work/obj"
    build_tool "$root/autogen.sh" &&
        (cd "$work/obj" && build_tool "$root/configure" \
            --prefix="$work/install" --with-ucx="$work/runtime" \
            --with-ze="$work/runtime" --with-gtest="$work/runtime" \
            "${flags[@]}")
}

is_built() {
    [[ -f $work/obj/.stamp ]] &&
        stamp_is "$work/built" "$root ${CONFIGURE_FLAGS:-}" &&
        [[ -z $(find "$root"/{src,test,m4,buildlib,configure.ac,Makefile.am} \
            -type f -newer "$work/built" -print -quit) ]]
}

# One after the other, as `install` starts a second make on the same targets.
build_and_install() {
    build_make install && build_make test-drivers
}

build_now() {
    local inputs
    is_built && return

    [[ $root != *[[:space:]]* ]] ||
        die "move this checkout to a path without spaces, which libtool needs."
    [[ ${CC:-} || $(type -P cc gcc clang) ]] ||
        die "install a C compiler (on Debian: apt-get install gcc g++)."

    fetch_conda runtime
    fetch_conda build
    fetch_ze_headers

    # The stamp takes this time, so that an edit during the build counts.
    echo "$root ${CONFIGURE_FLAGS:-}" >"$work/building"
    inputs=$(cat "$work"/{building,runtime/.stamp,build/.stamp})
    if [[ ! -f $root/configure ]] || ! stamp_is "$work/obj/.stamp" "$inputs"; then
        step "configuring" configure_build
        echo "$inputs" >"$work/obj/.stamp"
        touch "$work/building"
    fi
    step "building" build_and_install
    mv "$work/building" "$work/built"
}

build() {
    is_built || locked build_now
}
