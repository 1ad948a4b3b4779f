# shellcheck shell=bash
# Fetches a Python with NIXL's wheel. Needs common.sh and fetch.sh.
: "${root:?}" "${work:?}"

nixl_python=$work/nixl/bin/python

nixl_is_fetched() {
    stamp_is "$work/nixl/.wheels" "$work $(cat "$root"/buildlib/deps/nixl*.txt)"
}

nixl_fetch_now() {
    nixl_is_fetched && return
    fetch_conda nixl
    step "fetching NIXL" "$nixl_python" -I -m pip install --no-deps \
        --no-cache-dir --only-binary :all: \
        --requirement "$root/buildlib/deps/nixl-wheels.txt"
    echo "$work $(cat "$root"/buildlib/deps/nixl*.txt)" >"$work/nixl/.wheels"
}

fetch_nixl() {
    nixl_is_fetched || locked nixl_fetch_now
}
