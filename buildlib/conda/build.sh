#!/usr/bin/env bash
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# rattler-build runs this in a copy of the sources.
set -euo pipefail

# conda-forge packages the Level Zero loader without what building needs.
mkdir -p level-zero/{include,lib}
ln -s "$ZE_INCLUDE_DIR/level_zero" level-zero/include/
ln -s "$PREFIX/lib/libze_loader.so.1" level-zero/lib/libze_loader.so

echo "$PKG_VERSION" >TARBALL_VERSION
./autogen.sh
./configure --prefix="$PREFIX" --with-ucx="$PREFIX" --enable-beside-ucx \
    --with-ze="$PWD/level-zero" --without-cuda --without-gtest
make -j "$CPU_COUNT" install-strip

# Without the gather kernel, configure only warns.
test -s gather.spv
