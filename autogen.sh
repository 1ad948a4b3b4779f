#!/bin/sh
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Generates ./configure. Needs autoconf, automake, libtool and pkg-config.
set -e
cd "$(dirname "$0")"
autoreconf --install --force
