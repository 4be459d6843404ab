/* EXIF is a TIFF file: a byte order, and the place of a directory of tagged entries. */
#include "image/codec.h"

enum { HEADER_BYTES = 8, ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112, TYPE_LONG = 4 };

static const Orientation orientations[] = {
    [2] = {.reverses_x = true},
    [3] = {.reverses_x = true, .reverses_y = true},
    [4] = {.reverses_y = true},
    [5] = {.transposes = true},
    [6] = {.reverses_y = true, .transposes = true},
    [7] = {.reverses_x = true, .reverses_y = true, .transposes = true},
    [8] = {.reverses_x = true, .transposes = true},
};

Orientation exif_orientation(const uint8_t *bytes, size_t length)
{
    static const char prefix[] = "Exif\0";
    if (length >= sizeof prefix && memcmp(bytes, prefix, sizeof prefix) == 0)
        bytes += sizeof prefix, length -= sizeof prefix;
    if (length < HEADER_BYTES || (memcmp(bytes, "II", 2) != 0 && memcmp(bytes, "MM", 2) != 0))
        return orientations[0];
    uint32_t (*number)(const uint8_t *, int) = *bytes == 'I' ? little_endian : big_endian;
    size_t at = number(bytes + 4, 4);
    uint32_t count = at <= length - 2 ? number(bytes + at, 2) : 0;
    for (at += 2; count > 0 && at + ENTRY_BYTES <= length; count--, at += ENTRY_BYTES) {
        if (number(bytes + at, 2) != ORIENTATION_TAG)
            continue;
        uint32_t value = number(bytes + at + 8, number(bytes + at + 2, 2) == TYPE_LONG ? 4 : 2);
        return orientations[value < COUNT_OF(orientations) ? value : 0];
    }
    return orientations[0];
}
