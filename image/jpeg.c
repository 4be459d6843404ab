/* JPEG through TurboJPEG. The library cannot be stopped, and has no limit on memory, so the markers
 * are walked first to learn what it is about to do. */
#include <turbojpeg.h>

#include "image/codec.h"

enum {
    MOST_SCANS = 64, /* each is a pass over the whole image; encoders write up to about 20 */
    BLOCK_SIDE = 8,
    BYTES_PER_COLUMN = 256, /* of the library's buffers of rows */
};

enum {
    FRAME_BASELINE = 0xC0,
    FRAME_PROGRESSIVE = 0xC2,
    HUFFMAN_TABLES = 0xC4,
    ARITHMETIC_TABLES = 0xCC,
    FIRST_RESTART = 0xD0,
    START_OF_IMAGE = 0xD8,
    END_OF_IMAGE = 0xD9,
    START_OF_SCAN = 0xDA,
    APPLICATION_1 = 0xE1,
};

typedef struct {
    int code;
    const uint8_t *bytes;
    size_t length;
} Segment;

typedef struct {
    int components;
    bool is_progressive;
    size_t coefficient_bytes; /* of the whole image */
} Frame;

static bool recognises_jpeg(const ImageFile *file)
{
    return image_has_at(file, 0, "\xff\xd8");
}

/* Passes over coded data, with its stuffed bytes and restarts. */
static Segment next_segment(const ImageFile *file, size_t *at)
{
    int code;
    do {
        const uint8_t *mark = memchr(file->bytes + *at, 0xFF, file->length - *at);
        *at = mark ? (size_t)(mark - file->bytes) + 1 : file->length;
        image_require_bytes(file, *at, 1);
        stop_check(8);
        code = file->bytes[*at];
    } while (code <= 1 || code == 0xFF || (code >= FIRST_RESTART && code <= START_OF_IMAGE));
    if (code == END_OF_IMAGE)
        return (Segment){code};
    image_require_bytes(file, *at + 1, 2);
    size_t length = MAX(big_endian(file->bytes + *at + 1, 2), 2);
    image_require_bytes(file, *at + 1, length);
    Segment segment = {code, file->bytes + *at + 3, length - 2};
    *at += 1 + length;
    return segment;
}

static bool is_frame(int code)
{
    return (code & 0xF0) == FRAME_BASELINE && code != HUFFMAN_TABLES && code != ARITHMETIC_TABLES;
}

static Frame read_frame(ImageFile *file, Segment segment)
{
    enum { FIXED_BYTES = 6, COMPONENT_BYTES = 3, PROCESS_BITS = 7, WIDEST_UNIT = 4 * BLOCK_SIDE };
    const uint8_t *bytes = segment.bytes;
    if (segment.length < FIXED_BYTES || bytes[5] == 0 ||
        segment.length < FIXED_BYTES + (size_t)bytes[5] * COMPONENT_BYTES)
        image_damaged(file, "its frame header is incomplete");
    int process = FRAME_BASELINE | (segment.code & PROCESS_BITS);
    require(process <= FRAME_PROGRESSIVE, "lossless and hierarchical JPEG are not supported");
    require(bytes[0] == 8, "JPEG with %d bits a sample is not supported", bytes[0]);
    image_set_extent(file, big_endian(bytes + 3, 2), big_endian(bytes + 1, 2));
    Frame frame = {bytes[5], process == FRAME_PROGRESSIVE};
    size_t blocks = 0, most_across = 1, most_down = 1;
    for (int i = 0; i < frame.components; i++) {
        size_t sampling = bytes[FIXED_BYTES + i * COMPONENT_BYTES + 1];
        most_across = MAX(most_across, sampling >> 4);
        most_down = MAX(most_down, sampling & 15);
        blocks += (sampling >> 4) * (sampling & 15);
    }
    frame.coefficient_bytes = ((size_t)file->stored.width + WIDEST_UNIT) *
                              ((size_t)file->stored.height + WIDEST_UNIT) * sizeof(int16_t) *
                              blocks / (most_across * most_down);
    return frame;
}

static void inspect_jpeg(ImageFile *file)
{
    Frame frame = {0};
    int scans = 0;
    bool has_exif = false, holds_coefficients = false;
    size_t at = 2;
    for (Segment segment; (segment = next_segment(file, &at)).code != END_OF_IMAGE;) {
        if (is_frame(segment.code) && !frame.components) {
            frame = read_frame(file, segment);
        } else if (segment.code == START_OF_SCAN) {
            require(++scans <= MOST_SCANS, "the JPEG image has more than %d scans", MOST_SCANS);
            holds_coefficients |=
                frame.is_progressive || (segment.length && *segment.bytes < frame.components);
        } else if (segment.code == APPLICATION_1 && !has_exif && segment.length > 4 &&
                   memcmp(segment.bytes, "Exif", 4) == 0) {
            file->orientation = exif_orientation(segment.bytes, segment.length);
            has_exif = true;
        }
    }
    if (!frame.components || !scans)
        image_damaged(file, "it has no picture in it");
    file->is_cmyk = frame.components == 4;
    file->library_bytes = (size_t)file->stored.width * BYTES_PER_COLUMN +
                          (size_t)file->stored.height * sizeof(void *) +
                          (holds_coefficients ? frame.coefficient_bytes : 0);
}

/* Cameras and editors write files that draw these, and no pixel is lost. */
static bool is_harmless(const char *warning)
{
    static const char *const phrases[] = {"extraneous bytes", "Invalid SOS parameters",
                                          "unknown JFIF revision", "Unknown Adobe color transform"};
    for (size_t i = 0; i < COUNT_OF(phrases); i++)
        if (strstr(warning, phrases[i]))
            return true;
    return false;
}

/* Inks are stored inverted, as Adobe's programs do. Like Pillow, this uses no colour profile. */
static void inks_to_rgb(const Picture *picture)
{
    const uint8_t *from = picture->bytes;
    uint8_t *to = picture->bytes;
    for (int y = 0; y < picture->extent.height; y++) {
        stop_check(picture->extent.width);
        for (int x = picture->extent.width; x > 0; x--, from += 4) {
            int white = from[3];
            for (int c = 0; c < 3; c++)
                *to++ = (uint8_t)((from[c] * white + 127) / 255);
        }
    }
}

static void destroy_decompressor(void *handle)
{
    tjDestroy(handle);
}

/* NULL, or what went wrong. The library reports only its first warning. */
static const char *decompress(Arena *scratch, const ImageFile *file, const Picture *into, int flags)
{
    tjhandle handle = tjInitDecompress();
    if (!handle)
        raise_error(ERR_NO_MEMORY, "out of memory: could not start the JPEG decoder");
    arena_defer(scratch, destroy_decompressor, handle);
    stop_check(STOP_PERIOD);
    if (tjDecompress2(handle, file->bytes, file->length, into->bytes, into->extent.width, 0,
                      into->extent.height, file->is_cmyk ? TJPF_CMYK : TJPF_RGB, flags) == 0)
        return NULL;
    return arena_printf(scratch, "%s", tjGetErrorStr2(handle));
}

static void decode_jpeg(Arena *scratch, const ImageFile *file, const Picture *into)
{
    const char *fault = decompress(scratch, file, into, TJFLAG_STOPONWARNING);
    if (fault && is_harmless(fault))
        fault = decompress(scratch, file, into, 0);
    if (fault && strstr(fault, "memory"))
        raise_error(ERR_NO_MEMORY, "out of memory: the JPEG decoder says: %s", fault);
    if (fault && !is_harmless(fault))
        image_damaged(file, fault);
    if (file->is_cmyk)
        inks_to_rgb(into);
}

const Codec jpeg_codec = {"JPEG", recognises_jpeg, inspect_jpeg, decode_jpeg};
