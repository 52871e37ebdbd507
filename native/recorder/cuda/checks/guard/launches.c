/* Which zones are checked around a launch: those of its arguments, or all of them in a program that has few. */

#include "cuda/checks/guard/state.h"

enum { FEW_BUFFERS = 48, RECENTLY_FREED = 8, COPIED_BYTES = 1 << 20 };

/* The zones to check around one launch. */
struct checklist {
    struct context *context; /* NULL if there are none */
    struct stream_info *stream_info;
    handle stream;
    uint64_t capture;
    uint32_t count;
    uint32_t tags[1024];
    struct {
        uint32_t tag, length;
        device_pointer address;
    } freed; /* a freed tensor, which is compared with a copy of itself */
};

static void list_buffer(struct checklist *list, struct buffer *buffer, uint32_t flags) {
    /* A graph has one node for each check whatever its arguments are, so that it can still be updated. */
    uint32_t room = list->capture ? MOST_ITEMS / 2 : COUNT(list->tags);
    if (buffer->listed_at == list->context->lists || list->count == room || !can_check(buffer, list->capture)) return;
    buffer->listed_at = list->context->lists;
    if (list->capture && !buffer->capture) flags |= IF_ALIVE;
    list->tags[list->count++] = tag_of(buffer) | flags;
}

/* A freed tensor may still be read by work that was queued, so it can't be overwritten with the pattern. */
static void list_freed_tensor(struct checklist *list, const struct buffer *buffer, device_pointer address) {
    struct stream_info *stream_info = list->stream_info;
    if (list->capture || list->freed.tag || stream_info->scratch_in_use || address >= buffer->address + buffer->size)
        return;
    if (!stream_info->scratch) OUTSIDE_CAPTURE driver() -> cuMemAlloc_v2(&stream_info->scratch, COPIED_BYTES);
    uint32_t length = at_most(buffer->address + buffer->size - address, COPIED_BYTES);
    if (!stream_info->scratch || driver()->cuMemcpyDtoDAsync_v2(stream_info->scratch, address, length, list->stream))
        return;
    stream_info->scratch_in_use = true;
    list->freed.tag = tag_of(buffer) | IS_ARGUMENT, list->freed.address = address, list->freed.length = length;
    if (buffer->stream_info != stream_info) list->freed.tag |= IF_ALIVE;
}

/* A word in a structure may be left-over stack, so it proves neither a use nor an order between streams. */
static void list_word(struct checklist *list, const struct launch *launch, device_pointer word, bool in_structure,
                      bool covered) {
    struct buffer *buffer = buffer_at(list->context, word);
    if (!buffer || !buffer->back || buffer->is_segment || (buffer->freed && (in_structure || buffer->in_graph))) return;
    if (!buffer->freed) order_after_fill(list->context, buffer, list->stream, list->capture);
    if (list->capture && buffer->kind == POOLED) buffer->in_graph = true;
    if (!covered) return;
    if (buffer->freed && buffer->kind == POOLED) list_freed_tensor(list, buffer, word);
    if (buffer->freed && buffer->kind != POOLED) note_freed_argument(buffer, launch);
    bool elsewhere = buffer->stream_info && buffer->stream_info != list->stream_info;
    if (!(in_structure && elsewhere && buffer->kind == STREAM_ORDERED))
        list_buffer(list, buffer, IS_ARGUMENT | (in_structure && elsewhere && !buffer->capture ? IF_ALIVE : 0));
}

static void list_arguments(struct checklist *list, const struct launch *launch, const struct request *request,
                           bool covered) {
    const struct signature *signature = signature_of(request->function);
    size_t packed_size = 0;
    const char *packed = request->parameters ? NULL : packed_arguments(request->extra, &packed_size);
    for (uint32_t i = 0; signature && i < signature->count; i++) {
        struct parameter parameter = signature->parameters[i];
        const char *bytes = request->parameters                                ? request->parameters[i]
                            : parameter.offset + parameter.size <= packed_size ? packed + parameter.offset
                                                                               : NULL;
        for (uint32_t at = -parameter.offset % 8; bytes && at + 8 <= parameter.size; at += 8) {
            device_pointer word;
            memcpy(&word, bytes + at, sizeof word);
            /* Structures are mostly sizes and zeros. */
            if (word >> 32 && !(word >> 57)) list_word(list, launch, word, parameter.size > 8, covered);
        }
    }
}

/* These catch a write through a pointer that is kept in device memory. */
static void list_all_if_few(struct checklist *list) {
    struct context *context = list->context;
    const struct index *index = &context->driver_buffers;
    uint64_t freed = context->quarantines[0].count + context->quarantines[1].count;
    if (context->has_pool || index->count > FEW_BUFFERS + freed) return;
    for (size_t at = 0; at < index->count; at++) {
        struct buffer *buffer = index->entries[at].buffer;
        if (!buffer->freed && (!buffer->stream_info || buffer->stream_info == list->stream_info))
            list_buffer(list, buffer, 0);
    }
    for (const struct queue *queue = context->quarantines; queue < context->quarantines + 2; queue++) {
        uint64_t left = queue->count;
        for (struct buffer *buffer = queue->first; buffer; buffer = buffer->next)
            if (left-- <= RECENTLY_FREED && (!buffer->stream_info || buffer->stream_info == list->stream_info))
                list_buffer(list, buffer, 0);
    }
}

static void add_checks(struct checklist *list, const struct launch *launch, enum phase phase) {
    struct context *context = list->context;
    for (uint32_t i = 0; i < list->count; i++) {
        struct buffer *buffer = buffer_of_tag(context, list->tags[i]);
        if (!buffer) continue;
        bool just_checked =
            buffer->checked_at == context->work && buffer->checked_on == list->stream_info && !buffer->freed;
        if (phase == BEFORE && just_checked && !list->capture) continue;
        if (phase == AFTER && !list->capture)
            buffer->checked_at = context->work, buffer->checked_on = list->stream_info;
        add_zones(context, buffer, list->tags[i], phase, launch->number);
    }
    if (list->capture && !context->batch.params.count) add_check(context, phase, launch->number, (struct range){0});
}

static bool is_covered(const struct launch *launch) {
    enum { UNKNOWN, COVERED, LEFT_OUT };
    static struct map answers;
    if (!guard_only_kernel()) return true;
    recorder_lock();
    uintptr_t answer = (uintptr_t)map_get(&answers, launch->kernel);
    if (answer == UNKNOWN) {
        const struct kernel *kernel = kernel_row(launch->kernel);
        answer = kernel && guard_covers(text_of(kernel->name)) ? COVERED : LEFT_OUT;
        map_put(&answers, launch->kernel, (void *)answer);
    }
    recorder_unlock();
    return answer == COVERED;
}

static void guard_before(struct checklist *list, struct launch *launch, const struct request *request, handle stream) {
    struct context *context = list->context = lock_current_context();
    list->stream = stream, list->capture = capture_of(stream), list->count = 0, list->freed.tag = 0;
    if (!context || !context->usable || !(list->stream_info = stream_info_of(context, stream))) {
        unlock_context(context);
        list->context = NULL;
        return;
    }
    bool covered = is_covered(launch);
    context->lists++;
    use_stream(context, stream, list->stream_info);
    if (request) {
        list_arguments(list, launch, request, covered);
    } else {
        order_after_every_fill(context, stream, 0);
        driver()->cuStreamWriteValue64_v2(stream, context->mapped_on_device + offsetof(struct mapped_memory, replay),
                                          launch->number, 0);
    }
    if (covered) list_all_if_few(list);
    if (covered && list->capture) launch->number = number_for_captured(launch);
    if (covered) add_checks(list, launch, BEFORE);
    send_batch(context);
    context->work++;
    unlock_context(context);
    if (!covered) list->context = NULL;
}

static void guard_after(struct checklist *list, const struct launch *launch) {
    struct context *context = list->context;
    if (!context) return;
    pthread_mutex_lock(&context->mutex);
    use_stream(context, list->stream, list->stream_info);
    if (list->freed.tag) {
        if (!launch->result && buffer_of_tag(context, list->freed.tag)) {
            send_batch(context);
            context->batch.params.copy = list->stream_info->scratch;
            add_check(context, AFTER, launch->number,
                      (struct range){list->freed.address, list->freed.length, list->freed.tag});
            send_batch(context);
        }
        list->stream_info->scratch_in_use = false;
    }
    if (!launch->result) add_checks(list, launch, AFTER);
    send_unless_it_can_wait(context, list->capture);
    unlock_context(context);
}

void guard_launch(struct launch_context *context) {
    if (!guard_enabled()) return continue_launch(context);
    struct checklist list;
    guard_before(&list, context->launch, context->request, context->stream);
    continue_launch(context);
    guard_after(&list, context->launch);
}
