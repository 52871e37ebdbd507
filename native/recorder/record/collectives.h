/* Each rank's collectives, sends and receives, whichever library carries them. Call all of these unlocked. */
#pragma once

#include "record/python.h"

enum { NO_PEER = -1, KEPT_DIMENSIONS = 4 };
enum direction { TO_ALL, SENDS, RECEIVES };

/* One process's side of a process group or a communicator. */
ROW(group,
    uint64_t time;
    uint64_t count;   /* of its collectives, without sends and receives */
    uint64_t history; /* a hash of all their signatures, in order */
    uint64_t lines;   /* and of the lines that they were called from */
    uint64_t latest;  /* the time of its last call */
    uint32_t size;
    uint32_t position; /* this process's rank in it */
    uint32_t inside;   /* calls that have not returned */
    uint32_t doubtful; /* a call failed, so the counts may be off */
    text_id world;     /* tells apart the jobs that share a run */
    text_id name;
    text_id members; /* global ranks with commas between, or none if they are all the ranks or are not known */
    text_id backend;
);

struct collective_call {
    const char *operation, *type, *detail;
    enum direction direction;
    uint64_t agreed; /* what all ranks must give alike, besides the operation, type and root: usually a size */
    int peer; /* or the root, as a rank in the group */
    int tag;
    uint32_t dimensions;
    uint64_t elements, shape[KEPT_DIMENSIONS];
};

/* NULL if there is no room. */
struct group *record_group(const char *world, const char *name, const char *members, const char *backend, int size,
                           int position);

/* Call it before the library, which may never return, and collective_returned after it. */
void record_collective(struct group *group, const struct collective_call *call);
void collective_returned(struct group *group, bool failed);

/* A kernel that waits for another rank has not hung. True while the watcher has not ruled that out. */
bool may_be_waiting_for_ranks(void);
