name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.command }}
    runs-on: ubuntu-latest
    timeout-minutes: 40
    # Level Zero's headers and Intel's driver come from Debian's mirrors.
    container:
      image: debian:12
      # The tests use pidfd_getfd and shared memory.
      options: --cap-add SYS_PTRACE --shm-size 2g
    strategy:
      fail-fast: false
      matrix:
        command:
          - .ci/run
          - buildlib/builds.sh ze
          - buildlib/builds.sh dist
          - buildlib/builds.sh conda
    defaults:
      run:
        shell: bash
    steps:
      - name: Install the system's packages
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends \
              bzip2 ca-certificates curl g++ gcc git
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: ${{ matrix.command }}
