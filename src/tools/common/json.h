/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Writes one JSON value to standard output, indented. `key` is NULL for the
 * outermost value, and for an element of an array.
 */

#ifndef ZE_TOOL_JSON_H
#define ZE_TOOL_JSON_H

#include <stdbool.h>

/* The brackets are '{' and '}', or '[' and ']'. */
void ze_tool_json_open(const char *key, char bracket);
void ze_tool_json_close(char bracket);

/* A text that is NULL or empty is written as null. */
void ze_tool_json_text(const char *key, const char *text);
void ze_tool_json_bool(const char *key, bool value);
void ze_tool_json_number(const char *key, unsigned long value);
void ze_tool_json_real(const char *key, double value);

/* Writes null unless the value is known. */
void ze_tool_json_known(const char *key, bool is_known, unsigned long value);

#endif
