/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Streams of copies that run in order, and events that mark a place in one.
 * These are slots of the accelerator module. A stream serves all GPUs, as the
 * pointers choose among them. Any thread may use a stream, and one thread at a
 * time an event.
 */

#ifndef MCA_ZE_STREAM_H
#define MCA_ZE_STREAM_H

#include <openmpi/base/abi.h>

int mca_ze_create_stream(int device, opal_accelerator_stream_t **stream_p);
int mca_ze_create_event(int device, opal_accelerator_event_t **event_p);
int mca_ze_record_event(int device, opal_accelerator_event_t *event,
                        opal_accelerator_stream_t *stream);

/* Also starts the stream's later copies, as those before them end. */
int mca_ze_query_event(int device, opal_accelerator_event_t *event);

int mca_ze_mem_copy_async(int dst_device, int src_device, void *dst,
                          const void *src, size_t length,
                          opal_accelerator_stream_t *stream, int direction);

#endif
