/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Sends bytes to the link of a tool, as another pod could. Only the framing is
 * ours: UCP parses the address and the key, and trusts them.
 */

#include "fuzz.h"

#include <tools/common/link.h>

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* What the link has not read yet */
static fuzz_input_t rest;

void fuzz_start(void)
{
}

static const uint8_t *fuzz_take(size_t length)
{
    FUZZ_CHECK(length <= rest.size);
    rest.data += length;
    rest.size -= length;
    return rest.data - length;
}

/* Returns the length of the next message, which must be this one. */
static size_t fuzz_expect(const void *message)
{
    size_t length;

    memcpy(&length, fuzz_take(sizeof(length)), sizeof(length));
    FUZZ_CHECK(memcmp(message, fuzz_take(length), length) == 0);
    return length;
}

static int fuzz_has_message(size_t offset)
{
    size_t length;

    if (rest.size < offset + sizeof(length)) {
        return 0;
    }
    memcpy(&length, rest.data + offset, sizeof(length));
    return length <= rest.size - offset - sizeof(length);
}

/* It takes the place of UCP's. */
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *rkey_buffer,
                                ucp_rkey_h *rkey_p)
{
    fuzz_take(sizeof(uint64_t));
    fuzz_expect(rkey_buffer);
    return UCS_OK;
}

static int fuzz_read_key(const ze_tool_link_t *link)
{
    int is_whole = fuzz_has_message(sizeof(uint64_t));
    ze_tool_remote_t remote;

    FUZZ_CHECK((ze_tool_link_accept(link, &remote) == UCS_OK) == is_whole);
    return is_whole;
}

static int fuzz_read_message(const ze_tool_link_t *link)
{
    int is_whole = fuzz_has_message(0);
    size_t length;
    void *message;

    FUZZ_CHECK((ze_tool_receive(link->sock, NULL, &message, &length) ==
                UCS_OK) == is_whole);
    FUZZ_CHECK(!is_whole || (fuzz_expect(message) == length));
    free(message);
    return is_whole;
}

/* Each bit of the first byte chooses between a key and another message. */
void fuzz_one(fuzz_input_t *input)
{
    unsigned keys = fuzz_byte(input);
    ze_tool_link_t link;
    int ends[2];

    rest = *input;
    FUZZ_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    FUZZ_CHECK(send(ends[1], rest.data, rest.size, MSG_DONTWAIT) == rest.size);
    close(ends[1]);

    link = (ze_tool_link_t){.sock = ends[0]};
    while ((keys & 1) ? fuzz_read_key(&link) : fuzz_read_message(&link)) {
        keys >>= 1;
    }
    close(ends[0]);
}
