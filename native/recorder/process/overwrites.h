#pragma once

#include <stdio.h>

/* If set, it is offered each path that fopen failed to create, and may give a stream to use instead. */
extern FILE *(*open_in_place_of_file)(const char *path);
