/* Gets a GPU core dump of a kernel fault without changing what the program sees.
 *
 * After a dump that succeeds, the driver either aborts the program or, with skip_abort, resumes the device: later work
 * runs, and waits succeed. After a dump that fails, it reports the fault as it does with dumps off. So the driver
 * writes to a stream of ours, which saves every byte and then answers the last write with an error.
 *
 * The path that the driver is given does not exist. A process that we are not in therefore fails to dump, and is not
 * aborted either. */
#include "cuda/checks/dump/dumps.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <time.h>

#include "process/overwrites.h"

enum { SECONDS_TO_DUMP = 120, POLLS_A_SECOND = 200 };

ROW(ending, uint64_t time; uint32_t declined;);
static struct table endings = TABLE("cuda-ending", ending, 1);

static _Atomic bool begun, ended, profiled;

static struct dump {
    FILE *file;
    uint64_t size;
    Elf64_Ehdr header;
    Elf64_Shdr first_section;
} dump;

bool context_is_lost(void) { return has_seen_kernel_fault() || begun; }
bool dump_is_under_way(void) { return begun && !ended; }
void note_dump_ended(void) { ended = begun; }
bool profiler_is_attached(void) { return profiled; }

static bool dump_path(char *path, const char *suffix) {
    return snprintf(path, PATH_MAX, "%s/dumps/%d.%s", run_folder(), getpid(), suffix) < PATH_MAX;
}

static bool is_our_path(const char *path) {
    static const char folder[] = "/dumps/through-recorder/";
    size_t length = run_folder() ? strlen(run_folder()) : 0;
    return length && path && !strncmp(path, run_folder(), length) && !strncmp(path + length, folder, strlen(folder));
}

bool dumps_are_ours(void) { return is_our_path(getenv("CUDA_COREDUMP_FILE")); }

/* A launcher may kill the process before it sees the error, so what the reader needs is recorded now. */
static void note_dump_begun(void) {
    if (__atomic_exchange_n(&begun, true, __ATOMIC_SEQ_CST) || !recorder_start()) return;
    recorder_lock();
    struct ending *row = table_add(&endings);
    if (row) *row = (struct ending){now(), profiled};
    recorder_unlock();
    EACH_CHECK(collect) check->collect();
    EACH_CHECK(on_dump) check->on_dump();
    keep_memory_map();
}

/* Copies what `bytes`, which go at the file's end, hold of the structure at `offset`. */
static void keep_part(void *structure, uint64_t offset, size_t length, const char *bytes, size_t size) {
    uint64_t from = offset > dump.size ? offset : dump.size;
    uint64_t to = offset + length < dump.size + size ? offset + length : dump.size + size;
    if (from < to) memcpy((char *)structure + (from - offset), bytes + (from - dump.size), to - from);
}

/* The section table comes last. Past 65,279 sections, its first row holds their number. */
static bool is_whole(void) {
    uint64_t sections = dump.header.e_shnum ? dump.header.e_shnum : dump.first_section.sh_size;
    return dump.size >= sizeof dump.header && sections &&
           dump.size >= dump.header.e_shoff + sections * sizeof(Elf64_Shdr);
}

static ssize_t write_dump(void *unused, const char *bytes, size_t size) {
    (void)unused;
    keep_part(&dump.header, 0, sizeof dump.header, bytes, size);
    if (dump.size + size >= sizeof dump.header)
        keep_part(&dump.first_section, dump.header.e_shoff, sizeof dump.first_section, bytes, size);
    dump.size += size;
    if (fwrite(bytes, 1, size, dump.file) == size && !is_whole()) return size;
    fflush(dump.file);
    errno = EIO;
    return 0;
}

static int close_dump(void *unused) {
    (void)unused;
    int result = fclose(dump.file);
    note_dump_ended();
    return result;
}

/* Only a process's first dump is kept. */
static FILE *open_dump(const char *asked) {
    char path[PATH_MAX];
    if (!is_our_path(asked) || dump.file || !dump_path(path, "core")) return NULL;
    note_dump_begun();
    unlink(path); /* of an earlier program with this pid */
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || !(dump.file = fdopen(file, "w"))) return NULL;
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_dump, .close = close_dump});
    if (stream) setvbuf(stream, NULL, _IONBF, 0); /* or the error would come at fclose, which the driver ignores */
    return stream;
}

__attribute__((constructor)) static void intercept_dumps(void) { open_in_place_of_file = open_dump; }

/* CUPTI reaches the driver through its private tables. Some builds of PyTorch hold it in their CPU library. */
static bool is_profiler(const void *code) {
    return strstr(object_holding(code), "libcupti") || strstr(object_holding(code), "libtorch_cpu");
}

/* The driver loads its dumper when a kernel has faulted. Once CUPTI has attached, starting the dumper hangs the
 * process; if its entry point is missing, the driver reports the fault with no dump. */
bool hides_dumper(void *library, const char *name, const void *caller) {
    if (name[0] == 'c' && name[1] == 'u' && !strcmp(name, "cuGetExportTable") && is_profiler(caller)) profiled = true;
    if (name[0] != 'I' || strcmp(name, "InitializeInjection") || !launch_count() || !dumps_are_ours()) return false;
    if (!strstr(object_holding(lookup_in(library, name)), "libcudadebugger")) return false;
    note_dump_begun();
    if (profiled) note_dump_ended();
    return profiled;
}

void dump_running_kernels(void) {
    char path[PATH_MAX];
    int pipe = dump_path(path, "pipe") ? open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    bool requested = pipe >= 0 && !profiled && write(pipe, "1\n", 2) == 2;
    if (pipe >= 0) close(pipe);
    for (int polls = 0; requested && !ended && polls < SECONDS_TO_DUMP * POLLS_A_SECOND; polls++)
        usleep(1000000 / POLLS_A_SECOND);
    if (pipe >= 0) unlink(path);
    note_dump_begun();
}

bool finishes_within(int seconds, void *(*work)(void *), void *argument) {
    pthread_t thread;
    bool started = start_thread(&thread, work, argument);
    for (int polls = 0; started && polls < (seconds + (dump_is_under_way() ? SECONDS_TO_DUMP : 0)) * POLLS_A_SECOND;
         polls++) {
        uint64_t until = now() + 1000000000 / POLLS_A_SECOND;
        if (!pthread_timedjoin_np(thread, NULL, &(struct timespec){until / 1000000000, until % 1000000000}))
            return true;
    }
    return false;
}
