#!/bin/sh
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Checks src/abi against the private headers of a configured UCX tree, and
# names each field that differs.
#
#     compare.sh TREE COMPILER [FLAG]...
#
# TREE is where UCX's configure ran. The flags find the installed UCX headers
# that the plugin is built with.
set -eu
here=$(dirname "$0")
tree=$1 compiler=$2
shift 2

fail() {
    echo "ucx-ze: $*" >&2
    exit 1
}

version=$tree/src/uct/api/version.h
[ -f "$tree/config.h" ] && [ -f "$version" ] ||
    fail "$tree is not a configured UCX tree: name the folder in which you ran UCX's configure."

minor=$(sed -n 's/^#define UCT_VERNO_MINOR *//p' "$version")
case $minor in
22 | 23) ;;
*) fail "$tree holds UCX 1.$minor, and the plugin needs 1.22 or 1.23." ;;
esac

sources=$(sed -n 's/^abs_top_srcdir = //p' "$tree/Makefile")
stats=$(grep -c '^#define ENABLE_STATS 1' "$tree/config.h") || true
assert=$(grep -c '^#define ENABLE_ASSERT 1' "$tree/config.h") || true
# The 1.22 branch got this operation of 1.23 after its first release.
release=0
! grep -qs mem_elem_release "$sources/src/uct/base/uct_md.h" || release=1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# list NAME FLAG...
list() {
    name=$1
    shift
    # shellcheck disable=SC2086 # the compiler may be several words
    $compiler -std=gnu11 -D_GNU_SOURCE -DCHECK_MINOR="$minor" -w "$@" \
        -DCHECK_STATS="$stats" -DCHECK_ASSERT="$assert" \
        -DCHECK_ELEM_RELEASE="$release" \
        -S "$here/layout.c" -o "$scratch/$name.s" &&
        sed -n 's/^[[:space:]]*# fact //p' "$scratch/$name.s" >"$scratch/$name"
}

list ours -I"$here/../.." "$@"
list theirs -DCHECK_TREE -DHAVE_CONFIG_H -I"$tree" -I"$tree/src" -I"$sources/src" ||
    fail "the UCX in $tree lacks or changed what the compiler names above."

awk -F ' = ' '
    NR == FNR { ours[$1] = $2; next }
    ours[$1] != $2 { print "ucx-ze: " $1 " is " $2 " in UCX, but " ours[$1] " in src/abi"; bad = 1 }
    END { exit bad }' "$scratch/ours" "$scratch/theirs" >&2 ||
    fail "the plugin does not fit the UCX in $tree."
echo "ucx-ze: $(wc -l <"$scratch/ours") sizes, offsets and constants match UCX 1.$minor"
