/* The code images that the driver loads: fat binaries, cubins and PTX text. */
#pragma once

#include "base/recorder.h"

/* Lists the architectures that an image was built for, as in "sm_80 compute_80". */
void list_architectures(const void *image, char *list, size_t size);

/* Where an image, as it is given to the driver, really starts, and its size. */
const void *image_bytes(const void *image, size_t *size);

struct fat_entry {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t code_size;
    uint32_t packed_size, unused[2], architecture;
    uint64_t name, flags, reserved, unpacked_size;
};

/* The code in a fat binary that a device of this architecture, such as 90, would run. NULL for any other image. */
const char *fat_entry_for(const void *image, unsigned architecture, struct fat_entry *entry);
