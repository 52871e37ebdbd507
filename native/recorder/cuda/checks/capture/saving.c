/* A snapshot's files: the image, each region's bytes, and launch.json for all else. Text is given by its text_id. */
#include <inttypes.h>

#include "cuda/checks/capture/capture.h"

_Atomic bool program_has_textures, program_has_surfaces;

static const char *truth(bool value) { return value ? "true" : "false"; }

static void describe(FILE *file, const struct snapshot *snapshot) {
    const struct pending *pending = snapshot->pending;
    fprintf(file, "{\"device\": %d, \"shared_bytes\": %" PRIu64 ", \"stack_bytes\": %zu, \"cooperative\": %s,\n",
            pending->launch.device, pending->launch.shared_bytes, snapshot->stack_bytes, truth(pending->cooperative));
    fprintf(file, "\"cluster\": [%u, %u, %u], \"is_library\": %s, \"globals_unknown\": %s, \"textures\": %s,\n",
            pending->cluster[0], pending->cluster[1], pending->cluster[2], truth(is_from_library(snapshot)),
            truth(snapshot->image->globals_unknown), truth(program_has_textures || program_has_surfaces));
    fprintf(file, "\"static_shared_bytes\": %d, \"parameters\": \"", snapshot->static_shared_bytes);
    for (uint32_t i = 0; i < pending->parameter_size; i++) fprintf(file, "%02x", pending->parameters[i]);
    fputs("\",\n\"regions\": [", file);
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct region *region = &snapshot->regions[i];
        const struct allocation *where = &region->where;
        fprintf(file,
                "%s\n{\"address\": %" PRIu64 ", \"size\": %" PRIu64 ", \"call\": %u, \"file\": %u, \"line\": %u, ",
                i ? "," : "", where->address, where->size, where->call, where->file, where->line);
        fprintf(file, "\"freed\": %s, \"gone\": %s, ", truth(where->freed_after_launch), truth(region->is_gone));
        fprintf(file, "\"from_python\": %s, \"variable\": \"%s\", \"exact\": %s, \"holds_pointers\": %s}",
                truth(where->inner_file), region->global ? region->global : "", truth(region->is_exact),
                truth(region->holds_pointers));
    }
    fprintf(file, "],\n\"poisoned\": %s, \"always_varies\": %s", truth(guard_enabled()),
            truth(snapshot->always_varies));
    fputs(", \"touches\": [", file);
    print_touches(file, snapshot);
    fputs("]}\n", file);
}

static void write_files(uint32_t number, const struct snapshot *snapshot) {
    char name[64], *text = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    if (file) describe(file, snapshot), fclose(file);
    capture_write(number, "launch.json", text, size);
    free(text);
    capture_write(number, "image", snapshot->image->bytes, snapshot->image->size);
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct region *region = &snapshot->regions[i];
        sprintf(name, "%zu.bin", i);
        capture_write(number, name, region->bytes, region->where.size);
        for (int run = 0; run < 2 && region->results[run]; run++) {
            sprintf(name, "%zu.result%d", i, run + 1);
            capture_write(number, name, region->results[run], region->where.size);
        }
    }
}

/* The launching thread and the one that aborts the program may both come here. */
void save_snapshot(struct snapshot *snapshot, enum capture_state state) {
    static pthread_mutex_t saving = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&saving);
    if (!snapshot->number &&
        (snapshot->number = capture_open(&snapshot->pending->launch, snapshot->size + snapshot->image->size)))
        write_files(snapshot->number, snapshot);
    capture_set(snapshot->number, state);
    pthread_mutex_unlock(&saving);
}
