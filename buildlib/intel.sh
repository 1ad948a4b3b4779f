# shellcheck shell=bash
# Runs programs on Intel's own Level Zero driver, over the emulated kernel in
# test/xe. Needs common.sh, debian.sh and run's prepend.
# XE_EMULATION_COMPILER=1 adds Intel's graphics compiler, and ocloc to PATH.
: "${work:?}" "${debian_libs:?}"

intel_dir=$work/intel

intel_add_nodes() {
    mkdir "$1/nodes" && touch "$1"/nodes/pci-0000:e{0,1}:00.0-render
}

# Debian gives ocloc its plain name only on installation.
intel_name_ocloc() {
    mv "$1"/usr/bin/ocloc* "$1/usr/bin/ocloc"
}

use_intel_compiler() {
    local dir=$intel_dir/compiler
    debian_fetch "$dir" intel_name_ocloc libigc2 intel-ocloc
    prepend LD_LIBRARY_PATH "$dir/$debian_libs"
    prepend PATH "$dir/usr/bin"
    say "Intel's graphics compiler $(<"$dir/version") is in use"
}

# Everything is in the environment, so it reaches whatever the command starts.
use_intel_driver() {
    local dir=$intel_dir/driver
    debian_fetch "$dir" intel_add_nodes libze-intel-gpu1 libigdgmm12
    export ZE_ENABLE_ALT_DRIVERS=$dir/$debian_libs/libze_intel_gpu.so.1
    export XE_EMULATION_NODES=$dir/nodes
    # Else the driver keeps compiled kernels in the user's home.
    export NEO_CACHE_PERSISTENT=0
    prepend LD_LIBRARY_PATH "$dir/$debian_libs"
    prepend LD_PRELOAD "$work/obj/.libs/libxe_emulation.so"
    # AddressSanitizer otherwise refuses to come after a preloaded library.
    prepend ASAN_OPTIONS verify_asan_link_order=0
    say "Intel's driver $(<"$dir/version") runs on two emulated GPUs; no" \
        "figure here is an Intel GPU's"
    [[ ${XE_EMULATION_COMPILER:-} != 1 ]] || use_intel_compiler
}
