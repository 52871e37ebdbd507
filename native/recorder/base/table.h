/* Bounded tables in shared file mappings: one file each, in the process's folder.
 *
 * A file carries its row's C declaration, which watch/tables.py parses, so a field can be added anywhere
 * and older recordings still open. Call everything here with the recorder locked. A forked child starts
 * with every table and map empty. Row pointers stay valid for the life of the process.
 */
#pragma once

#include "base/recorder.h"

/* A string in the `text` table; 0 is none. */
typedef uint32_t text_id;

/* Declares `struct name`. Fields are fixed-width integers, text_id, double, or arrays of them with a
 * literal length; one field a declaration. An array of char reads as a string, of uint8_t as bytes. */
#define ROW(name, ...) ROW_EXPANDED(name, __VA_ARGS__)
#define ROW_EXPANDED(name, ...) \
    struct name {               \
        __VA_ARGS__             \
    };                          \
    static const char name##_layout[] __attribute__((unused)) = #__VA_ARGS__

#define TABLE(file, row, rows) {.name = file, .layout = row##_layout, .row_size = sizeof(struct row), .capacity = rows}

struct table {
    const char *name;
    const char *layout;
    uint32_t row_size;
    uint32_t capacity;
    struct table_state {
        struct table_header *header;
        uint32_t backed; /* rows that have disk space */
        uint32_t released; /* the first free row, from 1 */
        bool opened;
        struct table *next;
    } state;
};

/* A zeroed row, or NULL if the table or the disk is full, which the file's header then counts. */
void *table_add(struct table *table);

/* Hands a row back. Its first 8 bytes become 0, which is how a reader tells a free row, and the next
 * 4 link the free rows. */
void table_release(struct table *table, void *row);

/* For a table used as a ring: the next row, overwriting the oldest. It is not zeroed. */
void *ring_next(struct table *table);

/* Rows are numbered from 1 in the order in which they were first added. */
uint32_t table_length(const struct table *table);
void *table_row(const struct table *table, uint32_t number);
uint32_t table_number(const struct table *table, const void *row);

/* Stores a string once, however often it is given. 0 for NULL, or when there is no room. */
text_id intern(const char *text);
const char *text_of(text_id id);
