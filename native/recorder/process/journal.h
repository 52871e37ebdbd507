/* What every process of the job tells about the process tree, whether or not it uses a GPU.
 *
 * The functions in this folder stand in front of ones that a program may call in a signal handler, or in a child
 * between vfork and exec. So they take no lock, allocate nothing, use no stdio and keep errno. That is also why
 * these records are appended to plain files, which watch/tree.py reads, and not to a process's tables.
 */
#pragma once

#include <dlfcn.h>
#include <sys/types.h>

#include "intercept/libc.h"

struct entry {
    uint64_t time;
    pid_t pid;
    pid_t parent;
    uint64_t number; /* its meaning depends on the journal */
    const char *texts[2]; /* the second may be NULL */
};

/* Appends to the run folder's `tree.NAME`, unless that is full. */
void journal_add(const char *name, struct entry entry);

#define DESCRIPTOR_PATH_MAX 40

/* Writes an open file's name under /proc into a buffer of DESCRIPTOR_PATH_MAX bytes, and returns the buffer. */
char *descriptor_path(char *path, int file);
