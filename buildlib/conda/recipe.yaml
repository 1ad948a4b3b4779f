# For rattler-build. "buildlib/builds.sh conda" builds and tries it, and sets
# the two variables that it reads.
package:
  name: ucx-ze
  version: ${{ env.get("PACKAGE_VERSION") }}

source:
  path: ../..

build:
  number: 0
  script:
    file: build.sh
    env:
      ZE_INCLUDE_DIR: ${{ env.get("ZE_INCLUDE_DIR") }}

requirements:
  build:
    - gcc_linux-64 14.*
    - sysroot_linux-64 2.28.*
    - autoconf 2.72.*
    - automake 1.19.*
    - libtool 2.5.4.*
    - make 4.4.1.*
    - pkg-config 0.29.2.*
    - clang-19 19.1.7.*
    - llvm-spirv-19 19.1.13.*
  host:
    - ucx 1.22.0.*
    - level-zero 1.33.1.*
  run:
    - __glibc >=2.28
    # Another release may ship modules with our names, which conda would
    # write over.
    - ucx 1.22.*
    - level-zero >=1.21
  ignore_run_exports:
    from_package:
      - ucx
      - level-zero

tests:
  - script:
      - ucx_ze_bench --help
      - ucx_info -c | grep UCX_ZE_IPC_GATHER
  # The package does not depend on Open MPI, which finds its components if it is there.
  - requirements:
      run:
        - openmpi 5.0.*
    script:
      - ompi_info | grep 'accelerator. ucx_ze'
      - ompi_info | grep 'op. ucx_ze'

about:
  summary: UCX plugin for direct transfers between Intel GPUs on one node
  license: BSD-3-Clause
  license_file: LICENSE
