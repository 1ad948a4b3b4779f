# shellcheck shell=bash
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Runs programs on Intel's own Level Zero driver, over the emulated kernel in
# test/xe. Needs common.sh, debian.sh and run's prepend.
# XE_EMULATION_COMPILER=1 adds Intel's graphics compiler, and ocloc to PATH.
: "${work:?}" "${debian_libs:?}"

intel_dir=$work/intel

# intel_add_card DIR NUMBER MODEL: what test/xe/paths.h reads of one card.
intel_add_card() {
    local address=0000:e$2:00.0
    echo "$3" >"$1/pci-$address-render"
    [[ $3 == max || $3 == a770 ]] || return 0

    # On i915, the size of the BAR and Intel's own interface show only in sysfs.
    mkdir -p "$1/$address/drm/card$2"
    touch "$1/$address/resource2"
    [[ $3 != max ]] || echo 2.0 >"$1/$address/drm/card$2/prelim_uapi_version"
}

# intel_add_cards DIR MODEL,...
intel_add_cards() {
    local model number=0
    [[ ! -d $1 ]] || return 0
    mkdir -p "$1.new"
    for model in ${2//,/ }; do
        intel_add_card "$1.new" $((number++)) "$model"
    done
    mv "$1.new" "$1"
}

intel_check_gpus() {
    local model='(b580|max|a770|lunar-lake)'
    [[ $1 =~ ^$model(,$model){0,7}$ ]] ||
        die "there are no GPUs '$1': name up to 8 of b580, max, a770 and" \
            "lunar-lake, with commas between them."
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

# use_intel_driver MODEL,...
# Everything is in the environment, so it reaches whatever the command starts.
use_intel_driver() {
    local dir=$intel_dir/driver
    debian_fetch "$dir" true libze-intel-gpu1 libigdgmm12
    export ZE_ENABLE_ALT_DRIVERS=$dir/$debian_libs/libze_intel_gpu.so.1
    export XE_EMULATION_NODES=$intel_dir/gpus/$1
    [[ -d $XE_EMULATION_NODES ]] ||
        locked intel_add_cards "$XE_EMULATION_NODES" "$1"
    # Else the driver keeps compiled kernels in the user's home.
    export NEO_CACHE_PERSISTENT=0
    prepend LD_LIBRARY_PATH "$dir/$debian_libs"
    prepend LD_PRELOAD "$work/obj/.libs/libxe_emulation.so"
    # AddressSanitizer otherwise refuses to come after a preloaded library.
    prepend ASAN_OPTIONS verify_asan_link_order=0
    say "Intel's driver $(<"$dir/version") runs on emulated GPUs ($1); no" \
        "figure here is an Intel GPU's"
    [[ ${XE_EMULATION_COMPILER:-} != 1 ]] || use_intel_compiler
}
