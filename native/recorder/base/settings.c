#include "base/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool was_read;
static const char *guard, *guard_only, *capture, *hang;

static const char *copy_of(const char *variable) {
    const char *value = getenv(variable);
    return value && *value ? strdup(value) : NULL;
}

/* Before the program can clear its environment, or sooner if another library's constructor uses a GPU. */
__attribute__((constructor)) static void read_once(void) {
    if (was_read) return;
    guard = copy_of("FIRSTFAULT_GUARD");
    guard_only = copy_of("FIRSTFAULT_GUARD_ONLY");
    capture = copy_of("FIRSTFAULT_CAPTURE");
    hang = copy_of("FIRSTFAULT_HANG_MILLISECONDS");
    was_read = true;
}

bool guard_enabled(void) { return read_once(), guard != NULL; }
const char *guard_only_kernel(void) { return read_once(), guard_only; }
const char *capture_kernel(void) { return read_once(), capture; }
long long hang_milliseconds(void) { return read_once(), hang ? atoll(hang) : 0; }

bool names_kernel(const char *name, const char *symbol) {
    if (!name || !symbol) return false;
    if (!strcmp(name, symbol)) return true;
    if (strncmp(symbol, "_Z", 2)) return false;
    /* A C++ symbol opens with its scopes and then its own name, each behind its length. */
    bool is_scoped = symbol[2] == 'N', matches = false;
    char *at = (char *)symbol + 2;
    do {
        at += strspn(at, "LN");
        if (!isdigit((unsigned char)*at)) break;
        size_t length = strtoul(at, &at, 10);
        if (strnlen(at, length) < length) return false;
        matches = length == strlen(name) && !strncmp(at, name, length);
        at += length;
    } while (is_scoped);
    return matches;
}
