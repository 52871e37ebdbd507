/* Looks symbols up past our own hooks. */
#pragma once

#include <stdbool.h>

typedef void *lookup_function(void *library, const char *name);

/* The dlsym that ours hides, which may be another preloaded library's. NULL until find_dlsym has run. */
extern lookup_function *next_dlsym;
void find_dlsym(void);

/* The definition that the program would have got without us, in any loaded object, or NULL. */
void *find_real(const char *name);

/* The real dlsym. */
void *lookup_in(void *library, const char *name);

/* The definition that ours hides. An older glibc gives its oldest version, unless `version` names another. */
void *lookup_next(const char *name, const char *version);

/* The path of the loaded object that holds this address, or "". */
const char *object_holding(const void *address);
bool is_in_recorder(const void *address);
