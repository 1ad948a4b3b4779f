/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "node.h"
#include "queue.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define XE_MAX_NODES 16

/* Never freed, as every close and ioctl of the program looks here unlocked. */
static xe_node_t xe_nodes[XE_MAX_NODES] = {
        [0 ... XE_MAX_NODES - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};

static xe_node_t *xe_node_claim(void)
{
    for (xe_node_t *node = xe_nodes; node < xe_nodes + XE_MAX_NODES; node++) {
        if (!atomic_exchange(&node->in_use, true)) {
            return node;
        }
    }
    return NULL;
}

int xe_node_open(unsigned card, const xe_model_t *model, int open_flags)
{
    xe_node_t *node = xe_node_claim();
    int fd;

    if (node == NULL) {
        return -ENFILE;
    }

    /*
     * An eventfd cannot be mapped, so an mmap that gets past the emulation
     * fails there and then. With a file, the first access would crash.
     */
    fd = eventfd(0, (open_flags & O_CLOEXEC) ? EFD_CLOEXEC : 0);
    if (fd < 0) {
        node->in_use = false;
        return -errno;
    }

    node->card        = card;
    node->model       = model;
    node->owner       = getpid();
    node->fd_plus_one = fd + 1;
    return fd;
}

xe_node_t *xe_node_find(int fd)
{
    if (fd < 0) {
        return NULL;
    }

    for (xe_node_t *node = xe_nodes; node < xe_nodes + XE_MAX_NODES; node++) {
        if ((node->fd_plus_one - 1 == fd) && (node->owner == getpid())) {
            return node;
        }
    }
    return NULL;
}

static void xe_node_empty(xe_node_t *node)
{
    void *item;

    for (uint32_t id = 1; id <= node->queues.capacity; id++) {
        item = xe_table_get(&node->queues, id);
        if (item != NULL) {
            xe_queue_destroy(item);
        }
    }
    for (uint32_t id = 1; id <= node->vms.capacity; id++) {
        item = xe_table_get(&node->vms, id);
        if (item != NULL) {
            xe_vm_release(item);
        }
    }
    for (uint32_t id = 1; id <= node->objects.capacity; id++) {
        xe_object_release(xe_table_get(&node->objects, id));
    }

    xe_table_reset(&node->queues);
    xe_table_reset(&node->vms);
    xe_table_reset(&node->objects);
}

void xe_node_release(xe_node_t *node)
{
    node->fd_plus_one = 0;
    pthread_mutex_lock(&node->lock);
    xe_node_empty(node);
    pthread_mutex_unlock(&node->lock);
    node->in_use = false;
}
