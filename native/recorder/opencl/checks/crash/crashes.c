/* On a CPU device a kernel's fault is a signal in this process. We note whose code it came from, and step aside.
 *
 * Stepping aside means putting back the handler that we displaced and letting the instruction fault again, so that
 * handler runs exactly as it would have. The next launch puts ours back on top. */
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdatomic.h>
#include <ucontext.h>

#include "opencl/checks/check.h"

static struct displaced {
    int signal;
    atomic_size_t depth;
    struct sigaction actions[8];
} displaced[] = {{.signal = SIGSEGV}, {.signal = SIGBUS}, {.signal = SIGILL}, {.signal = SIGTRAP}, {.signal = SIGABRT}};

static const void *_Atomic driver_base;
static atomic_uint round_on_top; /* how often we have displaced a handler */
static pid_t owner;

static void on_signal(int signal, siginfo_t *information, void *context);

static void *instruction_of(const ucontext_t *context, uint32_t *access) {
#if defined(__x86_64__)
    enum { PAGE_FAULT = 14, WRITE = 2 };
    const greg_t *registers = context->uc_mcontext.gregs;
    if (registers[REG_TRAPNO] == PAGE_FAULT) *access = registers[REG_ERR] & WRITE ? 2 : 1;
    return (void *)registers[REG_RIP];
#elif defined(__aarch64__)
    (void)access;
    return (void *)context->uc_mcontext.pc;
#else
    (void)context, (void)access;
    return NULL;
#endif
}

#define COPY(to, from) strncpy(to, (from) ?: "", sizeof to - 1)

/* PoCL links each kernel into a library of the kernel's name, whose entry is _pocl_kernel_NAME_workgroup. */
static void name_kernel(struct opencl_stop *stop, const Dl_info *code) {
    static const char prefix[] = "_pocl_kernel_";
    const char *name = strrchr(code->dli_fname, '/'), *end = name ? strstr(++name, ".so") : NULL;
    if (code->dli_sname && !strncmp(code->dli_sname, prefix, sizeof prefix - 1)) {
        name = code->dli_sname + sizeof prefix - 1, end = name + strlen(name);
        for (const char *at = name; (at = strstr(at, "_workgroup")); at++) end = at;
    } else if (!end || !strstr(code->dli_fname, "pocl") || !ocl_is_pending(name, end - name)) {
        return;
    }
    if ((size_t)(end - name) < sizeof stop->kernel) memcpy(stop->kernel, name, end - name);
}

static void locate(struct opencl_stop *stop, void *instruction) {
    Dl_info code;
    /* Unwinding from code that is in no file can itself fault. */
    stop->code_offset = (uintptr_t)instruction;
    if (!dladdr(instruction, &code) || !code.dli_fname) return;
    COPY(stop->object, code.dli_fname[0] ? code.dli_fname : program_invocation_name);
    COPY(stop->function, code.dli_sname);
    stop->code_offset = (char *)instruction - (char *)code.dli_fbase;
    name_kernel(stop, &code);
    /* A compiler turns a kernel's loop into a call to memset or memcpy. */
    void *frames[16];
    int count = stop->kernel[0] ? 0 : backtrace(frames, COUNT(frames));
    for (int i = 0; i < count && !stop->kernel[0]; i++)
        if (dladdr(frames[i], &code) && code.dli_fname) {
            name_kernel(stop, &code);
            stop->in_driver |= code.dli_fbase == driver_base;
        }
}

/* Of several threads that fault together, only one may put a handler back, or the program's own would be skipped. But
 * if a thread comes again while we are not on top, that handler is calling us, and the one before it is due. */
static void step_aside(int signal, const siginfo_t *information) {
    static atomic_flag busy = ATOMIC_FLAG_INIT;
    static THREAD_LOCAL unsigned came_in_round;
    struct displaced *before = displaced;
    while (before->signal != signal) before++;
    for (int tries = 1000; atomic_flag_test_and_set(&busy) && tries; tries--) usleep(100);
    struct sigaction current;
    if (sigaction(signal, NULL, &current) || current.sa_sigaction == on_signal || came_in_round == round_on_top)
        sigaction(signal, &before->actions[before->depth ? --before->depth : 0], NULL);
    came_in_round = round_on_top;
    atomic_flag_clear(&busy);
    if (information->si_code <= 0 || signal == SIGTRAP) raise(signal); /* it would not come again by itself */
}

static void on_signal(int signal, siginfo_t *information, void *context) {
    int program_errno = errno;
    bool is_fault = information->si_code > 0;
    struct opencl_stop stop = {.kind = CRASH,
                               .result = signal,
                               .signal_code = information->si_code,
                               .address = is_fault ? (uintptr_t)information->si_addr : 0,
                               .on_program_thread = ocl_is_program_thread};
    void *instruction = instruction_of(context, &stop.access);
    bool is_first_touch = true, resumes = false, is_page_fault = getpid() == owner && signal == SIGSEGV && is_fault;
    EACH_CHECK(on_page_fault) resumes = resumes || (is_page_fault && check->on_page_fault(&stop, &is_first_touch));
    if (resumes) stop.kind = GUARD_PAGE;
    if (getpid() == owner && is_first_touch && (is_fault || (signal == SIGABRT && information->si_pid == owner))) {
        locate(&stop, instruction);
        ocl_record_stop(&stop, stop.kernel[0] || !stop.object[0]);
    }
    if (!resumes) step_aside(signal, information);
    errno = program_errno;
}

static void go_on_top(struct displaced *before) {
    struct sigaction current, ours = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    if (sigaction(before->signal, NULL, &current) || current.sa_sigaction == on_signal) return;
    /* A handler is reset by exec, and being ignored is not. */
    if (current.sa_handler == SIG_IGN) return;
    ours.sa_flags |= current.sa_flags & SA_RESTART;
    if (before->depth == COUNT(before->actions)) before->depth--;
    before->actions[before->depth++] = current;
    round_on_top++;
    sigaction(before->signal, &ours, NULL);
}

static void install_handlers(handle queue) {
    enum { RECHECK_NANOSECONDS = 1000000 };
    static _Atomic uint64_t checked_at;
    static const void *_Atomic known_table;
    uint64_t time = now();
    if (time - checked_at < RECHECK_NANOSECONDS) return;
    checked_at = time;
    /* Every object of an installable driver starts with a table of that driver's functions. */
    Dl_info driver;
    const void *table = *(void **)queue;
    if (table != known_table) {
        known_table = table;
        if (dladdr(table, &driver)) driver_base = driver.dli_fbase;
        void *frame;
        backtrace(&frame, 1); /* loads the unwinder, which a handler must not do */
    }
    /* Compilers and runtimes install their own at any time. */
    recorder_lock();
    owner = getpid();
    for (size_t i = 0; i < COUNT(displaced); i++) go_on_top(&displaced[i]);
    recorder_unlock();
}

static void watch_launch(struct launch_context *context) {
    if (context->request->facts->is_cpu) install_handlers(context->request->queue);
    ocl_continue_launch(context);
}

const struct check ocl_crash_check = {.around_launch = watch_launch};
