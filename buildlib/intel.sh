# shellcheck shell=bash
# Runs programs on Intel's own Level Zero driver, over the emulated kernel in
# test/xe. Needs common.sh, fetch.sh, run's prepend and a finished build.
# XE_EMULATION_COMPILER=1 adds Intel's graphics compiler, and ocloc to PATH.
: "${work:?}"

# No version is pinned, as the suite keeps only its latest. Remove this folder
# to move on to that.
intel_suite=forky
intel_dir=$work/intel
intel_libs=usr/lib/x86_64-linux-gnu

# intel_make_loadable DIR: fits the libraries in DIR to this machine's glibc,
# and checks that they lack nothing. The C++ runtime is that of .build/runtime.
intel_make_loadable() {
    local search=$1:$work/runtime/lib libraries report
    mapfile -t libraries < <(find "$1" -maxdepth 1 -type f -name '*.so*')
    "$work/obj/xe_backdate" "${libraries[@]}" || return
    report=$(LD_LIBRARY_PATH=$search ldd -r "${libraries[@]}" 2>&1) || return
    ! grep -E 'not found|undefined symbol' <<<"$report"
}

# intel_unpack DIR PACKAGE...: also records the first package's version.
intel_unpack() {
    local dir=$1
    shift
    rm -rf "$dir"
    unpack_debian "$intel_suite" "$dir" "$@" &&
        intel_make_loadable "$dir/$intel_libs" &&
        dpkg-deb --field "$work/apt/$intel_suite/debs/$1"_*.deb Version \
            >"$dir/version"
}

intel_unpack_driver() {
    local dir=$intel_dir/driver
    intel_unpack "$dir" "$@" && mkdir "$dir/nodes" &&
        touch "$dir"/nodes/pci-0000:e{0,1}:00.0-render
}

# Debian gives ocloc its plain name only on installation.
intel_unpack_compiler() {
    local dir=$intel_dir/compiler
    intel_unpack "$dir" "$@" && mv "$dir"/usr/bin/ocloc* "$dir/usr/bin/ocloc"
}

intel_fetch_now() {
    local part=$1
    shift
    stamp_is "$intel_dir/$part/.stamp" "$intel_suite $*" && return

    [[ $(type -P apt-get) ]] ||
        die "the intel driver is fetched with apt-get: use a Debian machine" \
            "or container."
    step "fetching $* from Debian $intel_suite" "intel_unpack_$part" "$@"
    echo "$intel_suite $*" >"$intel_dir/$part/.stamp"
}

# intel_fetch PART PACKAGE...: makes .build/intel/PART hold the packages.
intel_fetch() {
    stamp_is "$intel_dir/$1/.stamp" "$intel_suite ${*:2}" ||
        locked intel_fetch_now "$@"
}

use_intel_compiler() {
    local dir=$intel_dir/compiler
    intel_fetch compiler libigc2 intel-ocloc
    prepend LD_LIBRARY_PATH "$dir/$intel_libs"
    prepend PATH "$dir/usr/bin"
    say "Intel's graphics compiler $(<"$dir/version") is in use"
}

# Everything is in the environment, so it reaches whatever the command starts.
use_intel_driver() {
    local dir=$intel_dir/driver
    intel_fetch driver libze-intel-gpu1 libigdgmm12
    export ZE_ENABLE_ALT_DRIVERS=$dir/$intel_libs/libze_intel_gpu.so.1
    export XE_EMULATION_NODES=$dir/nodes
    # Else the driver keeps compiled kernels in the user's home.
    export NEO_CACHE_PERSISTENT=0
    prepend LD_LIBRARY_PATH "$dir/$intel_libs"
    prepend LD_PRELOAD "$work/obj/.libs/libxe_emulation.so"
    # AddressSanitizer otherwise refuses to come after a preloaded library.
    prepend ASAN_OPTIONS verify_asan_link_order=0
    say "Intel's driver $(<"$dir/version") runs on two emulated GPUs; no" \
        "figure here is an Intel GPU's"
    [[ ${XE_EMULATION_COMPILER:-} != 1 ]] || use_intel_compiler
}
