/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What would keep other pods from going direct to this one. A process that sees
 * one GPU is likely a pod's, and its own copies show none of this.
 */

#include "info.h"

#include <unistd.h>

#define INFO_NOTE(_check, ...) \
    INFO_SET((_check)->notes[(_check)->num_notes++], __VA_ARGS__)

void info_add_notes(info_t *info)
{
    const char *folder  = info->plugin.socket_dir;
    info_check_t *check = &info->check;

    if ((info->machine.num_gpus != 1) || info_has_pod(&info->options)) {
        return;
    }

    if (check->pairs[0].has_compressed_memory) {
        INFO_NOTE(check,
                  "This GPU's memory is compressed, so transfers with another "
                  "card are relayed. Start each process with "
                  "NEOReadDebugKeys=1 RenderCompressedBuffersEnabled=0.");
    }

    if (*folder == '\0') {
        INFO_NOTE(check,
                  "Other pods cannot reach this one, so transfers with them "
                  "are staged. Mount one directory of the node in each, and "
                  "name it in UCX_ZE_IPC_SOCKET_DIR.");
    } else if (access(folder, W_OK | X_OK) != 0) {
        INFO_NOTE(check,
                  "Other pods cannot reach this one, as this user cannot "
                  "write in UCX_ZE_IPC_SOCKET_DIR=%s: %m. Mount it, and give "
                  "it mode 1777.",
                  folder);
    }
}
