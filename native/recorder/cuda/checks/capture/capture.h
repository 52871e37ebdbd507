/* Capturing CUDA launches. When a capture is asked for, hooks.c here wraps the usual handlers; otherwise none of
 * this code runs. Call everything unlocked. platforms/cuda/replay/packing.py reads the files that it writes. */
#pragma once

#include "record/capture.h"
#include "cuda/checks/guard/guard.h"

/* images.c: lives as long as its module. */
struct image {
    const void *bytes;
    size_t size;
    text_id object; /* the loaded object that holds it */
    char **globals; /* null-terminated, once listed */
    bool globals_unknown;
    bool is_copy;
};
extern pthread_mutex_t capture_mutex;
handler around_load, around_load_file, around_derive, around_get_function, around_unload;
/* Also gives the function, and its module, as the current context has loaded them. */
struct image *image_of(const struct launch *launch, handle function, handle *loaded, handle *module);

/* globals.c: fills in `globals`, or sets `globals_unknown`. */
void list_globals(struct image *image, int device);

/* A launch that is about to be made. */
struct pending {
    struct call *call;
    struct launch launch;
    handle function, stream;
    uint32_t cooperative, cluster[3];
    uint32_t parameter_size;
    uint8_t *parameters;
    const struct signature *signature;
};

/* snapshot.c */
struct region {
    struct allocation where;
    const char *global; /* its name, if it is a variable of the module */
    bool is_exact; /* one tensor or guarded buffer, as opposed to whatever the driver handed out */
    bool is_gone; /* the program has freed it, and only the guards keep it mapped */
    bool is_read, holds_pointers;
    uint8_t *bytes, *results[2];
    size_t room;
};

struct snapshot {
    const struct pending *pending;
    struct image *image;
    struct region *regions;
    size_t count;
    uint64_t size;
    size_t stack_bytes;
    int static_shared_bytes;
    bool always_varies; /* no two of several runs agreed */
    uint32_t number; /* of its capture, once saved */
};

/* Finds the memory that the launch can reach. With `read`, also copies it to the host and follows the pointers in it.
 * There is one snapshot at a time: hold `capture_mutex`. NULL, with the reason recorded, if it can't be captured. */
struct snapshot *take_snapshot(const struct pending *pending, bool read);
/* Whether the kernel is NVIDIA's or PyTorch's, and not the user's. */
bool is_from_library(const struct snapshot *snapshot);
int read_device(void *to, device_pointer from, size_t size, handle stream);
bool read_region(struct region *region, device_pointer from, handle stream);

/* saving.c */
extern _Atomic bool program_has_textures, program_has_surfaces;
void save_snapshot(struct snapshot *snapshot, enum capture_state state);

/* launches.c */
extern THREAD_LOCAL bool unrolling_graph;
/* Fills in `signature` and all of `parameters`, which the caller frees. A launch's row keeps only the first. */
void read_parameters(struct pending *pending, const struct request *request);
handler around_launch, around_cooperative_launch, around_configured_launch;

/* running.c */
int launch_and_keep(const struct pending *pending);
int launch_alone(const struct pending *pending);
/* Saves the launch that is running. */
void capture_aborting(void);
/* Makes the launch and waits for it. `*ending` is the wait's result. */
int launch_and_wait(const struct pending *pending, int *ending);

/* repeat.c */
int launch_and_repeat(const struct pending *pending);

/* trace.c */
void trace_launch(struct launch_context *context);
void forget_staging(handle context, int device);

/* graphs.c */
handler around_instantiate, around_graph_update, around_node_update, around_other_update, around_graph_destroy,
    around_graph_launch;

/* nodes.c */
int run_node(handle node, int type, handle stream);
/* Notes what a copy or a fill node writes. */
void note_node(handle node, int type);

/* writers.c */
handler around_copy, around_peer_copy, around_copy_2d, around_copy_3d, around_fill, around_fill_2d;
void note_given(const struct launch *launch, const uint8_t *parameters, uint32_t size);
void note_copied(const char *call, device_pointer address, uint64_t size);
void note_copied_3d(const char *call, const struct copy_3d *copy);
/* Prints, as JSON objects, what was done to the snapshot's memory since it was allocated. */
void print_touches(FILE *file, const struct snapshot *snapshot);
