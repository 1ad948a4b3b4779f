# shellcheck shell=bash
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Runs programs on Debian's UCX 1.23, whatever they were built with. Needs
# common.sh, debian.sh and run's prepend.
: "${work:?}" "${debian_libs:?}"

ucx_dir=$work/ucx-1.23

# Drops what needs ROCm, FUSE or InfiniBand. UCX's own ze modules stay, as a
# user of this package has them too.
ucx_adjust() {
    [[ -f $1/$debian_libs/libucp.so.0 ]] &&
        rm -f "$1/usr/bin/ucx_vfs" "$1/$debian_libs"/ucx/*_{rocm,fuse,mad}.so*
}

# LD_LIBRARY_PATH outranks the DT_RUNPATH that our programs carry.
use_ucx_1_23() {
    local version
    debian_fetch "$ucx_dir" ucx_adjust libucx0 ucx-utils
    version=$(<"$ucx_dir/version")
    [[ $version == 1.23.* ]] || die "Debian's UCX is now $version, not 1.23."
    prepend LD_LIBRARY_PATH "$ucx_dir/$debian_libs"
    prepend PATH "$ucx_dir/usr/bin"
    say "Debian's UCX $version is in use"
}
