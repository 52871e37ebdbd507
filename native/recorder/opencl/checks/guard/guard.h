/* --guard. Each kind of device has one way of checking:
 *
 *  pages.c   A CPU device's buffers lie between inaccessible pages, which catch reads and writes as they happen. The
 *            slack up to those pages holds a pattern, which a host function in the queue checks after each launch.
 *  zones.c   Any other device's buffers are sub-buffers of a larger one with a pattern at each end, which a kernel in
 *            the queue checks after each launch.
 */
#pragma once

#include "opencl/checks/check.h"

enum { GUARD_BYTE = 0xA5 };

/* The buffers of one launch, on their way to being checked. */
struct ocl_guard_job {
    struct launch launch;
    uint64_t oldest_pending;
    bool is_silent; /* it only repairs */
    struct ocl_zones *zones; /* NULL for pages */
    handle results;
    uint32_t count;
    struct ocl_checked {
        uint32_t argument;
        uint64_t size, memory;
        struct site created_at;
        union {
            struct ocl_pages *pages;
            struct ocl_padding *padding;
        };
    } buffers[];
};

/* overruns.c */
/* Offsets are from the buffer's start. `check` is NULL for damage by the host. Call it locked. */
void ocl_record_overrun(const struct ocl_guard_job *check, const struct ocl_checked *buffer, int64_t first,
                        int64_t last, bool reaches_edge);

/* pages.c */
handle ocl_create_paged(struct ocl_buffer *buffer, const void *contents, size_t alignment, uint32_t fill);
void ocl_hold_pages(struct ocl_pages *pages); /* these two locked */
void ocl_drop_pages(struct ocl_pages *pages);
handle ocl_enqueue_page_check(struct ocl_guard_job *check, handle queue, uint32_t wait_count, const handle *wait_list);
handler ocl_check_before_unmap;
/* In a signal handler: if the stop's address is in a guard page, describes the buffer and lets the access go ahead. */
bool ocl_open_guard_page(struct opencl_stop *stop, bool *is_first_touch);

/* zones.c */
handle ocl_create_padded(struct ocl_buffer *buffer, const void *contents, handle device, size_t alignment,
                         uint32_t fill);
/* Whether the buffer can be checked on that device; if so it is held, and `check->zones` set. Call it locked. */
bool ocl_hold_padding(struct ocl_padding *padding, handle device, struct ocl_guard_job *check);
void ocl_drop_padding(struct ocl_padding *padding); /* locked */
handle ocl_enqueue_zone_check(struct ocl_guard_job *check, handle queue, uint32_t wait_count, const handle *wait_list);
void ocl_read_zone_check(struct ocl_guard_job *check, bool has_run);
void ocl_guard_context_released(handle context);

/* sub_buffers.c: hides how a guarded buffer was really made. */
handler ocl_on_buffer_info;
bool ocl_create_within_padded(struct call *call, const struct ocl_buffer *buffer, handle *memory);
void ocl_redirect_rectangle(struct call *call, size_t origins[2][3]);
