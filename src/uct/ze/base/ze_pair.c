/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_pair.h"
#include "ze_link.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UCT_ZE_MAX_PAIRS 256
#define UCT_ZE_ANY_CARD  UINT64_MAX

#define UCT_ZE_PCI_INTEL   0x8086
#define UCT_ZE_PCI_DISPLAY 0x03

/* PCIe 4 x16. Some cards report one lane of PCIe 1, whatever their slot has. */
#define UCT_ZE_USUAL_BANDWIDTH    25e9
#define UCT_ZE_CREDIBLE_BANDWIDTH 1e9

/* Only grows, so readers need no lock. */
typedef struct {
    uint64_t pairs[UCT_ZE_MAX_PAIRS][2];
    atomic_uint count;
} uct_ze_pair_set_t;

enum {
    UCT_ZE_ACCESS_NOT_ASKED,
    UCT_ZE_ACCESS_YES,
    UCT_ZE_ACCESS_NO
};

static pthread_mutex_t uct_ze_pair_lock = PTHREAD_MUTEX_INITIALIZER;
static uct_ze_pair_set_t uct_ze_staged_pairs, uct_ze_corrupt_pairs;
static uct_ze_pair_set_t uct_ze_reported_pairs[UCT_ZE_ERR_LAST];
static atomic_uchar uct_ze_access[UCT_ZE_MAX_DEVICES][UCT_ZE_MAX_DEVICES];

static int uct_ze_pair_set_has(const uct_ze_pair_set_t *set, uint64_t first,
                               uint64_t second)
{
    for (unsigned i = 0; i < set->count; ++i) {
        const uint64_t *pair = set->pairs[i];

        if (((pair[0] == first) && (pair[1] == second)) ||
            ((pair[0] == second) && (pair[1] == first))) {
            return 1;
        }
    }
    return 0;
}

static ucs_status_t uct_ze_pair_set_add(uct_ze_pair_set_t *set, uint64_t first,
                                        uint64_t second)
{
    ucs_status_t status = UCS_OK;

    pthread_mutex_lock(&uct_ze_pair_lock);
    if (uct_ze_pair_set_has(set, first, second)) {
        status = UCS_ERR_ALREADY_EXISTS;
    } else if (set->count == UCT_ZE_MAX_PAIRS) {
        status = UCS_ERR_EXCEEDS_LIMIT;
    } else {
        set->pairs[set->count][0] = first;
        set->pairs[set->count][1] = second;
        ++set->count;
    }
    pthread_mutex_unlock(&uct_ze_pair_lock);
    return status;
}

/* Reads a PCI address, and moves on to what follows it. */
static int uct_ze_parse_card(const char **text, uint64_t *card)
{
    static const struct {
        unsigned long max;
        char separator;
    } parts[] = {{UINT32_MAX, ':'}, {0xff, ':'}, {0x1f, '.'}, {7, 0}};
    unsigned long values[4];

    for (size_t i = 0; i < ucs_static_array_size(parts); ++i) {
        size_t digits = strspn(*text, "0123456789abcdefABCDEF");

        values[i] = strtoul(*text, NULL, 16);
        *text += digits;
        if ((digits == 0) || (values[i] > parts[i].max) ||
            ((parts[i].separator != 0) && (*(*text)++ != parts[i].separator))) {
            return 0;
        }
    }
    *card = UCT_ZE_CARD(values[0], values[1], values[2], values[3]);
    return 1;
}

static int uct_ze_pair_parse(const char *text)
{
    uint64_t first, second;

    do {
        if (!uct_ze_parse_card(&text, &first) || (*text != '/')) {
            return 0;
        }
        ++text;
        if (!uct_ze_parse_card(&text, &second) || (first == second) ||
            (uct_ze_pair_set_add(&uct_ze_staged_pairs, first, second) ==
             UCS_ERR_EXCEEDS_LIMIT)) {
            return 0;
        }
    } while (*text++ == ',');
    return text[-1] == '\0';
}

/* Returns 0 if sysfs has no such device. */
static unsigned long uct_ze_card_attribute(uint64_t card, const char *name)
{
    char address[24];
    long value = 0;

    ucs_read_file_number(&value, 1, "/sys/bus/pci/devices/%s/%s",
                         uct_ze_card_name(card, address, sizeof(address)),
                         name);
    return value;
}

static int uct_ze_sysfs_has_gpu(uint64_t card)
{
    return (uct_ze_card_attribute(card, "vendor") == UCT_ZE_PCI_INTEL) &&
           (uct_ze_card_attribute(card, "class") >> 16 == UCT_ZE_PCI_DISPLAY);
}

/* Only sysfs knows the cards that a mask hides, if it knows even our own. */
static int uct_ze_card_may_exist(uint64_t card)
{
    const char *mask = getenv("ZE_AFFINITY_MASK");

    return (uct_ze_device_by_card(card) != NULL) ||
           uct_ze_sysfs_has_gpu(card) ||
           ((mask != NULL) && (*mask != '\0') &&
            !uct_ze_sysfs_has_gpu(uct_ze_device_at(0)->card));
}

static void uct_ze_pair_check_cards(void)
{
    static uct_ze_pair_set_t reported;
    char name[24];

    for (unsigned i = 0; i < 2 * uct_ze_staged_pairs.count; ++i) {
        uint64_t card = uct_ze_staged_pairs.pairs[i / 2][i % 2];

        if ((card != UCT_ZE_ANY_CARD) && !uct_ze_card_may_exist(card) &&
            (uct_ze_pair_set_add(&reported, card, card) == UCS_OK)) {
            ucs_warn("UCX_ZE_STAGE_PAIRS names %s, which is no GPU of this "
                     "machine, so its pairs have no effect. ucx_ze_info lists "
                     "the GPUs' addresses.",
                     uct_ze_card_name(card, name, sizeof(name)));
        }
    }
}

ucs_status_t uct_ze_pair_stage(const char *setting)
{
    if (strcmp(setting, "all") == 0) {
        uct_ze_pair_set_add(&uct_ze_staged_pairs, UCT_ZE_ANY_CARD,
                            UCT_ZE_ANY_CARD);
    } else if ((*setting != '\0') && !uct_ze_pair_parse(setting)) {
        ucs_error("UCX_ZE_STAGE_PAIRS must be 'all', or up to %d pairs of PCI "
                  "addresses such as 0000:18:00.0/0000:3a:00.0, with commas "
                  "between them. " UCT_ZE_BAD_SETTING,
                  UCT_ZE_MAX_PAIRS);
        return UCS_ERR_INVALID_PARAM;
    }

    /* A job may give the same settings to a machine that has no GPU. */
    if (uct_ze_num_devices() > 0) {
        uct_ze_pair_check_cards();
    }
    return UCS_OK;
}

/* The driver finds out by a trial import, so it is asked only when need be. */
static int uct_ze_pair_has_access(const uct_ze_device_t *device,
                                  const uct_ze_device_t *owner)
{
    atomic_uchar *known = &uct_ze_access[device->index][owner->index];
    ze_bool_t can       = 0;

    if ((*known == UCT_ZE_ACCESS_NOT_ASKED) &&
        (UCT_ZE_TRY(zeDeviceCanAccessPeer, device->handle, owner->handle,
                    &can) == UCS_OK)) {
        *known = can ? UCT_ZE_ACCESS_YES : UCT_ZE_ACCESS_NO;
    }
    return *known == UCT_ZE_ACCESS_YES;
}

uct_ze_error_t uct_ze_pair_check(const uct_ze_device_t *device, uint64_t card,
                                 const uct_ze_device_t *owner)
{
    if (device->card == card) {
        return UCT_ZE_OK;
    }
    if (uct_ze_pair_set_has(&uct_ze_staged_pairs, device->card, card) ||
        uct_ze_pair_set_has(&uct_ze_staged_pairs, UCT_ZE_ANY_CARD,
                            UCT_ZE_ANY_CARD)) {
        return UCT_ZE_ERR_STAGE_PAIRS;
    }
    if (uct_ze_pair_set_has(&uct_ze_corrupt_pairs, device->card, card)) {
        return UCT_ZE_ERR_CORRUPT;
    }
    if ((owner != NULL) && (owner->driver == device->driver) &&
        !uct_ze_pair_has_access(device, owner)) {
        return UCT_ZE_ERR_NO_ACCESS;
    }
    return UCT_ZE_OK;
}

void uct_ze_pair_ban(const uct_ze_device_t *device, uint64_t card)
{
    uct_ze_pair_set_add(&uct_ze_corrupt_pairs, device->card, card);
}

const char *uct_ze_card_name(uint64_t card, char *text, size_t max)
{
    if (card & UCS_BIT(63)) {
        return "an unknown address";
    }
    snprintf(text, max, "%04lx:%02lx:%02lx.%lx", card >> 16, (card >> 8) & 0xff,
             (card >> 3) & 0x1f, card & 7);
    return text;
}

void uct_ze_pair_report(const uct_ze_device_t *device, uint64_t card,
                        uct_ze_error_t error)
{
    uct_ze_pair_set_t *reported = &uct_ze_reported_pairs[error];
    int is_asked_for            = error == UCT_ZE_ERR_STAGE_PAIRS;
    char names[2][24];

    /* Where a card could not import its own memory, that has said it all. */
    if (uct_ze_pair_set_has(reported, card, card) ||
        uct_ze_pair_set_has(reported, device->card, card) ||
        (uct_ze_pair_set_add(reported, device->card, card) != UCS_OK)) {
        return;
    }

    UCT_ZE_LOG_ERROR(
            is_asked_for ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN, error,
            "ze: %s at %s cannot map the memory of the GPU at %s, so that data "
            "is relayed or staged",
            device->name,
            uct_ze_card_name(device->card, names[0], sizeof(names[0])),
            uct_ze_card_name(card, names[1], sizeof(names[1])));
}

static double uct_ze_bandwidth = UCT_ZE_USUAL_BANDWIDTH;

static void uct_ze_pair_find_bandwidth(void)
{
    const uct_ze_device_t *first = uct_ze_device_at(0), *other;
    double slowest               = 0;

    for (unsigned i = 1; (other = uct_ze_device_by_ordinal(i)) != NULL; ++i) {
        double link;

        if (other->card == first->card) {
            continue;
        }
        link = uct_ze_link_query(first->handle, other->handle).bandwidth;
        if ((link > 0) && ((slowest == 0) || (link < slowest))) {
            slowest = link;
        }
    }

    /* A mask may hide all other cards, and with them any faster link. */
    if (slowest == 0) {
        slowest = uct_ze_link_pcie_bandwidth(first->handle);
    }
    if (slowest >= UCT_ZE_CREDIBLE_BANDWIDTH) {
        uct_ze_bandwidth = slowest;
    }
}

double uct_ze_pair_bandwidth(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (uct_ze_num_devices() == 0) {
        return UCT_ZE_USUAL_BANDWIDTH;
    }

    pthread_once(&once, uct_ze_pair_find_bandwidth);
    return uct_ze_bandwidth;
}
