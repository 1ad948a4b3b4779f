#!/bin/sh
# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
#
# Moves scattered blocks between two processes with the ucx_ze_bench on PATH,
# which fails if a byte is wrong or ze_ipc did not carry it. The caller chooses
# the driver and the modules.
UCX_NET_DEVICES=lo exec ucx_ze_bench --paths ze_ipc --sizes 4k,1001 \
    --blocks 64 --large 2m --seconds 0 "$@"
