/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "json.h"

#include <math.h>
#include <stdio.h>

static struct {
    int depth;
    bool needs_comma;
} ze_tool_json;

static void ze_tool_json_start(const char *key)
{
    if (ze_tool_json.depth > 0) {
        printf("%s\n%*s", ze_tool_json.needs_comma ? "," : "",
               2 * ze_tool_json.depth, "");
    }
    if (key != NULL) {
        printf("\"%s\": ", key);
    }
    ze_tool_json.needs_comma = true;
}

void ze_tool_json_open(const char *key, char bracket)
{
    ze_tool_json_start(key);
    putchar(bracket);
    ze_tool_json.needs_comma = false;
    ++ze_tool_json.depth;
}

void ze_tool_json_close(char bracket)
{
    --ze_tool_json.depth;
    if (ze_tool_json.needs_comma) {
        printf("\n%*s", 2 * ze_tool_json.depth, "");
    }
    printf("%c%s", bracket, (ze_tool_json.depth == 0) ? "\n" : "");
    ze_tool_json.needs_comma = true;
}

/* The length of the well-formed UTF-8 sequence here, or 0 */
static int ze_tool_json_sequence(const unsigned char *text)
{
    static const unsigned long smallest[] = {[2] = 0x80, 0x800, 0x10000};
    int length         = 2 + (*text >= 0xe0) + (*text >= 0xf0);
    unsigned long code = *text & (0xff >> length);

    if (*text < 0x80) {
        return 1;
    }
    if (*text < 0xc0) {
        return 0;
    }

    for (int i = 1; i < length; ++i) {
        if ((text[i] & 0xc0) != 0x80) {
            return 0;
        }
        code = (code << 6) | (text[i] & 0x3f);
    }

    /* Too long for its value, beyond Unicode, or a surrogate */
    if ((code < smallest[length]) || (code > 0x10ffff) ||
        ((code & ~0x7ffUL) == 0xd800)) {
        return 0;
    }
    return length;
}

void ze_tool_json_text(const char *key, const char *text)
{
    const unsigned char *next = (const unsigned char *)text;

    ze_tool_json_start(key);
    if ((text == NULL) || (*text == '\0')) {
        fputs("null", stdout);
        return;
    }

    /* A path or a variable may hold any bytes. */
    putchar('"');
    while (*next != '\0') {
        int length = ze_tool_json_sequence(next);

        if ((length == 0) || (*next < ' ') || (*next == '"') ||
            (*next == '\\')) {
            printf("\\u%04x", *next++);
        } else {
            fwrite(next, 1, length, stdout);
            next += length;
        }
    }
    putchar('"');
}

void ze_tool_json_bool(const char *key, bool value)
{
    ze_tool_json_start(key);
    fputs(value ? "true" : "false", stdout);
}

void ze_tool_json_number(const char *key, unsigned long value)
{
    ze_tool_json_start(key);
    printf("%lu", value);
}

void ze_tool_json_real(const char *key, double value)
{
    ze_tool_json_start(key);
    if (isfinite(value)) {
        printf("%.7g", value);
    } else {
        fputs("null", stdout);
    }
}

void ze_tool_json_known(const char *key, bool is_known, unsigned long value)
{
    if (is_known) {
        ze_tool_json_number(key, value);
    } else {
        ze_tool_json_text(key, NULL);
    }
}
