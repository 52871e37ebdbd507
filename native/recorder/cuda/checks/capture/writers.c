/* What last touched each address: the copies and fills that wrote it, and the launches that were given it. Which of
 * a kernel's pointers it writes through is left to the reader, which has its signature. */
#include <inttypes.h>

#include "base/map.h"
#include "cuda/checks/capture/capture.h"

#define UNKNOWN_STREAM UINT64_MAX

static struct touch {
    uint64_t key, order;
    uint64_t address, size; /* the size is 0 for a launch */
    uint64_t launch; /* its number, or how many had been made before a copy */
    uint64_t stream; /* UNKNOWN_STREAM for a copy that the host waits for */
    uint32_t kernel, offset;
    text_id call, file;
    uint32_t line;
} *touches;
enum { MOST_TOUCHES = 1 << 17 };
static uint64_t added, order;
static struct map touches_by_key;

/* A loop's touches replace their own earlier ones, so what set-up did stays known. */
static void note(struct touch touch) {
    const uint64_t key[] = {touch.address, touch.size, touch.kernel, touch.offset};
    touch.key = hash_bytes(0, key, sizeof key), touch.order = ++order;
    if (!touches && !(touches = calloc(MOST_TOUCHES, sizeof *touches))) return;
    struct touch *slot = map_get(&touches_by_key, touch.key);
    if (!slot) {
        slot = &touches[added++ % MOST_TOUCHES];
        if (slot->order) map_remove(&touches_by_key, slot->key);
        map_put(&touches_by_key, touch.key, slot);
    }
    *slot = touch;
}

void note_given(const struct launch *launch, const uint8_t *parameters, uint32_t size) {
    recorder_lock();
    for (uint32_t at = 0; at + 8 <= size; at += 8) {
        uint64_t word;
        memcpy(&word, parameters + at, 8);
        /* Most other words are pairs of small numbers, which would crowd the pointers out. */
        if (word >> 33 && !(word >> 48) && (word >> 44 || (uint32_t)word >> 16))
            note((struct touch){.address = word,
                                .launch = launch->number,
                                .stream = launch->stream,
                                .kernel = launch->kernel,
                                .offset = at,
                                .file = launch->file,
                                .line = launch->line});
    }
    recorder_unlock();
}

static void note_copied_on(uint64_t stream, const char *call, device_pointer address, uint64_t size) {
    struct site site = python_site();
    recorder_lock();
    if (size)
        note((struct touch){.address = address,
                            .size = size,
                            .launch = launch_count(),
                            .stream = stream,
                            .call = intern(call),
                            .file = site.file,
                            .line = site.line});
    recorder_unlock();
}

void note_copied(const char *call, device_pointer address, uint64_t size) {
    note_copied_on(UNKNOWN_STREAM, call, address, size);
}

/* As one span, with the gaps between its rows. */
void note_copied_3d(const char *call, const struct copy_3d *copy) {
    enum { DEVICE = 2, UNIFIED = 4 };
    const struct copy_side *to = &copy->to;
    size_t plane = to->pitch * to->height;
    if ((to->type == DEVICE || to->type == UNIFIED) && copy->height && copy->depth)
        note_copied(call, to->device + to->z * plane + to->y * to->pitch + to->x,
                    (copy->depth - 1) * plane + (copy->height - 1) * to->pitch + copy->width);
}

/* A launch that is run twice puts memory back, which must not undo another thread's copy. */
static int write_in_turn(struct call *call) {
    if (capture_mode != CAPTURE_REPEAT) return call_wrapped(call);
    pthread_mutex_lock(&capture_mutex);
    int result = call_wrapped(call);
    pthread_mutex_unlock(&capture_mutex);
    return result;
}

static int write_and_note(struct call *call, uint64_t size, int stream_argument) {
    int result = write_in_turn(call);
    const char *name = call->binding->name;
    uint64_t stream =
        strstr(name, "Async") ? stream_key(stream_of(call, ARG(handle, stream_argument))) : UNKNOWN_STREAM;
    if (!result) note_copied_on(stream, name, call->words[0], size);
    return result;
}

uint64_t around_copy(struct call *call) { return write_and_note(call, call->words[2], 3); }

uint64_t around_peer_copy(struct call *call) { return write_and_note(call, call->words[4], 5); }

/* From the bits in a name such as cuMemsetD2D16Async. */
static uint64_t element_size(const struct call *call) { return atoi(strrchr(call->binding->name, 'D') + 1) / 8; }

uint64_t around_fill(struct call *call) { return write_and_note(call, call->words[2] * element_size(call), 3); }

uint64_t around_fill_2d(struct call *call) {
    uint64_t pitch = call->words[1], row = call->words[3] * element_size(call), height = call->words[4];
    return write_and_note(call, height ? pitch * (height - 1) + row : 0, 5);
}

uint64_t around_copy_2d(struct call *call) {
    const struct {
        struct {
            size_t x, y;
            int type;
            device_pointer host, device;
            handle array;
            size_t pitch;
        } from, to;
        size_t width, height;
    } *copy = ARG(void *, 0);
    int result = write_in_turn(call);
    if (!result)
        note_copied_3d(call->binding->name,
                       &(struct copy_3d){.to = {copy->to.x, copy->to.y, .type = copy->to.type,
                                                .device = copy->to.device, .pitch = copy->to.pitch},
                                         .width = copy->width,
                                         .height = copy->height,
                                         .depth = 1});
    return result;
}

uint64_t around_copy_3d(struct call *call) {
    int result = write_in_turn(call);
    if (!result) note_copied_3d(call->binding->name, ARG(const struct copy_3d *, 0));
    return result;
}

void print_touches(FILE *file, const struct snapshot *snapshot) {
    const char *comma = "";
    recorder_lock();
    for (const struct touch *touch = touches; touch && touch < touches + (added < MOST_TOUCHES ? added : MOST_TOUCHES);
         touch++)
        for (size_t i = 0; i < snapshot->count; i++) {
            const struct allocation *where = &snapshot->regions[i].where;
            bool overlaps =
                touch->address < where->address + where->size && touch->address + (touch->size ?: 1) > where->address;
            if (!overlaps || touch->launch + !!touch->size <= where->after_launch) continue;
            fprintf(file, "%s\n{\"region\": %zu, \"order\": %" PRIu64 ", \"address\": %" PRIu64 ", \"size\": %" PRIu64,
                    comma, i, touch->order, touch->address, touch->size);
            bool elsewhere = touch->stream != UNKNOWN_STREAM && touch->stream != snapshot->pending->launch.stream;
            fprintf(file, ", \"on_another_stream\": %s", elsewhere ? "true" : "false");
            fprintf(file,
                    ", \"launch\": %" PRIu64
                    ", \"kernel\": %u, \"offset\": %u, \"call\": %u, \"file\": %u, \"line\": %u}",
                    touch->launch, touch->kernel, touch->offset, touch->call, touch->file, touch->line);
            comma = ",";
        }
    recorder_unlock();
}
