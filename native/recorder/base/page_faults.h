/* What a SIGSEGV handler can learn from its context. */
#pragma once

#include <stdbool.h>
#include <ucontext.h>

/* False where the processor's context does not say. */
static inline bool is_write(const ucontext_t *context) {
#ifdef __x86_64__
    return context->uc_mcontext.gregs[REG_ERR] & 2;
#else
    return (void)context, false;
#endif
}
