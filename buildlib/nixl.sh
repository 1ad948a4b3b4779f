# shellcheck shell=bash
# Fetches a Python with NIXL's wheel. Needs common.sh and fetch.sh.
: "${work:?}"

# shellcheck disable=SC2034 # for the scripts that source this
nixl_python=$work/nixl/bin/python

fetch_nixl() {
    fetch_python nixl nixl
}
