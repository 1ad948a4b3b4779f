# shellcheck shell=bash
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Fetches a Python with NIXL's wheel. Needs common.sh and fetch.sh.
: "${work:?}"

# shellcheck disable=SC2034 # for the scripts that source this
nixl_python=$work/nixl/bin/python

fetch_nixl() {
    fetch_python nixl nixl
}
