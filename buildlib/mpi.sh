# shellcheck shell=bash
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Puts one of conda-forge's MPIs on PATH, set to send through UCX. Needs
# common.sh, fetch.sh and run's prepend.
: "${root:?}" "${work:?}"

# The MPIs exclude each other, and bring libraries such as OpenSSL that other
# commands should not load, so each has a prefix of its own. Its run path would
# prefer a UCX in that prefix to the one that the run chose.
mpi_fetch_now() {
    local dir=$work/$1
    fetch_conda "$1"
    rm -rf "$dir"/{bin/{ucx_*,io_demo},include/uc[mpst],lib/{ucx,libuc[mpst].*}}
    echo "$2" >"$dir/.ready"
}

mpi_fetch() {
    local inputs
    inputs="$work $(<"$root/buildlib/deps/$1.txt")"
    stamp_is "$work/$1/.ready" "$inputs" || locked mpi_fetch_now "$1" "$inputs"
}

# Only Debian packages Open MPI's internal headers, which a test compares with
# src/openmpi. Needs the lock.
fetch_openmpi_headers() {
    local dir=$work/openmpi-headers
    stamp_is "$dir/.stamp" trixie && return
    step "fetching Open MPI's headers from Debian trixie" unpack_debian trixie \
        "$dir" libopenmpi-dev libevent-dev libhwloc-dev libpmix-dev
    echo trixie >"$dir/.stamp"
}

# export_defaults NAME=VALUE...: leaves alone what the user has set.
export_defaults() {
    local setting
    for setting; do
        [[ -v ${setting%%=*} ]] || export "${setting?}"
    done
}

# Naming their folder in mca_base_component_path would make PMIx complain.
link_components() {
    local file link
    for file in "$work"/install/lib/openmpi/*.so; do
        link=$work/openmpi/lib/openmpi/${file##*/}
        [[ $link -ef $file ]] || locked ln -sf "$file" "$link"
    done
}

# The wrappers otherwise call conda's compilers, which are not fetched.
use_mpi() {
    mpi_fetch "$1"
    prepend PATH "$work/$1/bin"
    case $1 in
    openmpi)
        export_defaults OMPI_CC="${CC:-cc}" OMPI_CXX="${CXX:-c++}" \
            OMPI_FC="${FC:-gfortran}" \
            OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
            PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe \
            MPI4PY_LIBMPI="$work/openmpi/lib/libmpi.so.40"
        link_components
        ;;
    mpich)
        export_defaults MPICH_CC="${CC:-cc}" MPICH_CXX="${CXX:-c++}" \
            MPICH_FC="${FC:-gfortran}" \
            MPIR_CVAR_CH4_NETMOD=ucx MPIR_CVAR_NOLOCAL=1
        # Its mpicc gives programs no run path.
        prepend LD_LIBRARY_PATH "$work/mpich/lib"
        ;;
    esac
}
