#!/usr/bin/env bash
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Builds the project in the ways that buildlib/run does not.
set -euo pipefail
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=buildlib/build.sh
. "$here/build.sh"

# The oldest Debian suite whose headers we can build with, and the newest. The
# newest keeps only its latest version; remove .build/level-zero to move on.
ze_suites=("$ze_headers_suite" forky)
ze_compilers=(gcc clang-19)
modules=(libuct_ze libucm_ze libucx_perftest_ze)

usage() {
    cat <<EOF
Usage: buildlib/builds.sh JOB...

  ze        builds the modules with gcc and clang, with warnings as errors,
            against the oldest and the newest Level Zero headers, or against
            those in ZE_INCLUDE_DIR
  dist      runs make distcheck, and leaves the tarball in .build/packages
  conda     builds the conda package there, and runs a transfer with it
  wheel     builds the manylinux wheel there
  vllm      runs the recipes of docs/serving.md, on both test drivers
EOF
}

# A step with a log of the job's own, so that jobs can run beside the tests.
job_step() {
    local work=$scratch
    step "$@"
}

fetch_ze_suite() {
    local dir=$work/level-zero/$1
    [[ -f $dir/version ]] && return

    step "fetching the Level Zero headers of Debian $1" \
        unpack_debian "$1" "$dir" libze-dev
    dpkg-deb --field "$work/apt/$1"/debs/libze-dev_*.deb Version >"$dir/version"
}

prepare() {
    fetch_conda runtime
    fetch_conda build
    fetch_ze_headers
    [[ -f $root/configure ]] || step "generating configure" "$root/autogen.sh"
}

# compile_modules COMPILER INCLUDE_DIR LABEL
compile_modules() {
    local obj ze module
    obj=$(mktemp -d "$scratch/$1.XXXX")
    ze=$obj/level-zero
    cd "$obj"

    # Debian's newest loader needs a newer glibc, so link with conda-forge's.
    mkdir -p "$ze/include"
    ln -s "$2/level_zero" "$ze/include/"
    ln -s "$work/runtime/lib" "$ze/lib"

    # UCX's own build has that limit on a stack frame.
    job_step "configuring for $1 and $3" "$root/configure" \
        --cache-file="$scratch/$1.cache" CC="$1" \
        CFLAGS="-O2 -Wframe-larger-than=8192" --enable-werror \
        --with-ze="$ze" --with-ucx="$work/runtime" --without-gtest
    grep -qx '#define HAVE_ZE 1' config.h || die "HAVE_ZE is not set in $obj."

    job_step "building the kernels" make {gather,pack,reduce}.spv.inc
    job_step "building ${modules[*]}" make -j "$(nproc)" "${modules[@]/%/.la}"
    for module in "${modules[@]}"; do
        [[ -f .libs/$module.so.0 ]] || die "$module is missing from $obj."
    done
    # UCX's prefix holds Level Zero headers too.
    grep -rqF --include='*.Plo' -e "$ze/include/level_zero/ze_api.h" \
        -e "$2/level_zero/ze_api.h" src ||
        die "$obj was built with other headers than $3."
}

compile_with_each() {
    local compiler
    for compiler in "${ze_compilers[@]}"; do
        compile_modules "$compiler" "$@"
    done
}

job_ze() {
    local suite dir
    # Libtool is quicker in a smaller shell than bash.
    export CONFIG_SHELL=/bin/sh
    locked prepare

    if [[ ${ZE_INCLUDE_DIR:-} ]]; then
        compile_with_each "$ZE_INCLUDE_DIR" "$ZE_INCLUDE_DIR"
        return
    fi
    for suite in "${ze_suites[@]}"; do
        dir=$work/level-zero/$suite
        locked fetch_ze_suite "$suite"
        compile_with_each "$dir/usr/include" "Level Zero $(<"$dir/version")"
    done
}

job_dist() {
    locked prepare

    job_step configuring "$root/configure" \
        --with-ucx="$work/runtime" --with-ze="$work/runtime"
    job_step "running make distcheck" make -j "$(nproc)" distcheck
    mkdir -p "$work/packages"
    mv ucx-ze-*.tar.gz "$work/packages/"
}

job_conda() {
    local channel=$work/packages/conda version
    # The transfer needs the software driver, which is not in the package.
    build
    locked fetch_conda conda
    version=$("$here/version")

    rm -rf "$channel"
    job_step "building the conda package" env PATH="$work/conda/bin:$PATH" \
        PACKAGE_VERSION="$version" ZE_INCLUDE_DIR="$work/runtime/include" \
        RATTLER_CACHE_DIR="$work/cache/rattler" rattler-build build \
        --recipe "$here/conda" --output-dir "$channel" --channel conda-forge
    job_step "installing it in a new environment" "$(find_conda)" create \
        --yes --prefix "$scratch/env" --override-channels \
        --channel "file://$channel" --channel conda-forge ucx-ze
    job_step "running a transfer there" env -i PATH="$scratch/env/bin" \
        ZE_ENABLE_ALT_DRIVERS="$work/obj/.libs/libze_sim_host.so" \
        "$root/test/smoke.sh"
}

job_wheel() {
    local bin=$work/wheel/bin
    locked prepare
    fetch_python wheel wheel

    # With the clang of PATH named, a wheel without the gather kernel is an error.
    job_step "building the wheel" env PATH="$bin:$PATH" \
        CC=x86_64-conda-linux-gnu-gcc CFLAGS=-O2 \
        KERNEL_CLANG=clang-19 LLVM_SPIRV=llvm-spirv-19 \
        ZE_INCLUDE_DIR="$work/runtime/include" python -I -B -m pip wheel \
        --no-deps --no-cache-dir --no-build-isolation "$root"
    # The loader is the machine's, as the application must use the same one.
    job_step "checking it against manylinux_2_28" env PATH="$bin:$PATH" \
        auditwheel repair --plat manylinux_2_28_x86_64 --only-plat \
        --exclude libze_loader.so.1 --wheel-dir checked ucx_ze-*.whl
    mkdir -p "$work/packages"
    rm -f "$work"/packages/ucx_ze-*.whl
    mv checked/*.whl "$work/packages/"
}

job_vllm() {
    local driver lane
    # A software GPU then has room for one prefill's KV cache, and not for two.
    export ZE_SIM_STATE=$scratch/gpus ZE_SIM_MEMORY_MIB=120
    export UCX_NET_DEVICES=lo HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1 \
        VLLM_HOST_IP=127.0.0.1 VLLM_NIXL_SIDE_CHANNEL_HOST=127.0.0.1 \
        VLLM_CACHE_ROOT=$work/cache/vllm XDG_CACHE_HOME=$work/cache \
        PYTHONPATH=$root/examples:$root/test:$root/test/serving \
        LMCACHE_TRACK_USAGE=false DO_NOT_TRACK=1 TMPDIR=$scratch

    # A Python for each, as a server patches what it imports. NIXL must load
    # before PyTorch: see test/serving/ranks.py.
    for driver in host intel; do
        for lane in "$root"/test/serving/lane_*.py; do
            "$here/run" --driver "$driver" "$here/nixl" --with vllm -m pytest \
                --verbose -p nixl_cu13 "$lane"
        done
    done
}

for job in "${@:-}"; do
    case $job in
    ze | dist | conda | wheel | vllm) ;;
    -h | --help)
        usage
        exit
        ;;
    *)
        usage >&2
        exit 2
        ;;
    esac
done

[[ -z ${ZE_INCLUDE_DIR:-} ]] || ZE_INCLUDE_DIR=$(realpath -m "$ZE_INCLUDE_DIR")
PATH=$work/build/bin:$PATH
mkdir -p "$work/jobs"
for job; do
    # It stays if the job fails.
    scratch=$(mktemp -d "$work/jobs/$job.XXXX")
    (
        cd "$scratch"
        "job_$job"
    )
    rm -rf "$scratch"
    say "the $job job passed"
done
