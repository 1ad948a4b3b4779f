/*
 * Plays the plugin's gather kernel: does what its source says, without running
 * the machine code. Called on the thread of a stream.
 */

#ifndef XE_GATHER_H
#define XE_GATHER_H

#include "stream.h"

/*
 * Takes the words of a COMPUTE_WALKER. Returns XE_STEP_UNSUPPORTED, having
 * changed and reported nothing, for the launch of any other kernel.
 */
xe_step_t xe_gather_play(xe_stream_t *stream, const uint32_t *words);

#endif
