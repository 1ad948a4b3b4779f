# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""nixl_pod.py ROLE SOCKET: one of two agents that a test starts apart.

For each line READ or WRITE on its standard input, the initiator moves 80 blocks of
64 KiB, and prints how many were wrong and how many staging copies each side made. For a
line POLL, it only looks for notifications, as a server does between requests.
"""

import sys
from multiprocessing.connection import Connection

from kv_pair import INITIATOR, SOURCE, Shape, Side
from nixl import nixl_agent_config
from ze_counters import counters

PAUSE = 0.001


def main(role, pipe):
    side = Side(role, pipe, Shape(1, 80, 64 << 10), nixl_agent_config(False))
    for epoch in range(sys.maxsize):
        operation = input() if role == INITIATOR else None
        if operation == "POLL":
            print(len(side.agent.get_new_notifs()), flush=True)
            continue
        operation = side.exchange(operation) or operation
        side.fill(epoch, [0])
        before = sum(counters("segments", "ze_copy"))
        side.exchange()

        if role == INITIATOR:
            side.transfer(side.prepare(operation, range(1), b"done"), PAUSE)
        else:
            side.serve(lambda _: None, PAUSE)
        side.exchange()

        wrong = side.wrong_blocks(epoch, [0]) if role != SOURCE[operation] else 0
        copies = sum(counters("segments", "ze_copy")) - before
        their_wrong, their_copies = side.exchange((wrong, copies))
        print(wrong + their_wrong, copies, their_copies, flush=True)


main(int(sys.argv[1]), Connection(int(sys.argv[2])))
