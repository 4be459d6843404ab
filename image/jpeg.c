/* JPEG through libjpeg-turbo. It allocates by itself, so the markers are walked first to learn how
 * much that will be. */
#include <setjmp.h>
#include <stdio.h>

#include "image/codec.h"

/* These need FILE, and the second needs the first. */
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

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

typedef struct {
    struct jpeg_decompress_struct state; /* first, so that the library's handle is its Decoder */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf way_out; /* the library's own way to end early */
} Decoder;

static _Noreturn void give_up(j_common_ptr handle)
{
    longjmp(((Decoder *)handle)->way_out, 1);
}

/* Cameras and editors write files that draw these four, and no pixel is lost. */
static void heed_warning(j_common_ptr handle, int level)
{
    int code = handle->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_NOT_SEQUENTIAL &&
        code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM)
        give_up(handle);
}

/* Called for each row of pixels, and in each scan for each row of blocks. */
static void heed_stop(j_common_ptr handle)
{
    if (stop_due((size_t)((Decoder *)handle)->state.image_width * BLOCK_SIDE))
        give_up(handle);
}

static void destroy_decoder(void *decoder)
{
    jpeg_destroy(decoder);
}

static bool try_decompress(Decoder *decoder, const ImageFile *file, const Picture *into)
{
    struct jpeg_decompress_struct *state = &decoder->state;
    if (setjmp(decoder->way_out))
        return false;
    jpeg_create_decompress(state);
    state->progress = &decoder->progress;
    jpeg_mem_src(state, file->bytes, file->length);
    jpeg_read_header(state, TRUE);
    if (!extent_equal((Extent){(int)state->image_width, (int)state->image_height}, into->extent))
        ERREXIT(state, JERR_SOF_DUPLICATE);
    state->out_color_space = file->is_cmyk ? JCS_CMYK : JCS_EXT_RGB;
    jpeg_start_decompress(state);
    size_t row_bytes = (size_t)state->output_width * (size_t)state->output_components;
    while (state->output_scanline < state->output_height)
        jpeg_read_scanlines(state, &(JSAMPROW){into->bytes + state->output_scanline * row_bytes},
                            1);
    jpeg_finish_decompress(state);
    return true;
}

static void decode_jpeg(Arena *scratch, const ImageFile *file, const Picture *into)
{
    Decoder *decoder = ARENA_NEW(scratch, Decoder, 1);
    decoder->state.err = jpeg_std_error(&decoder->errors);
    decoder->errors.error_exit = give_up;
    decoder->errors.emit_message = heed_warning;
    decoder->progress.progress_monitor = heed_stop;
    arena_defer(scratch, destroy_decoder, decoder);
    if (!try_decompress(decoder, file, into)) {
        stop_check_found();
        if (decoder->errors.msg_code == JERR_OUT_OF_MEMORY)
            raise_error(ERR_NO_MEMORY, "out of memory: the JPEG decoder has none");
        char fault[JMSG_LENGTH_MAX];
        decoder->errors.format_message((j_common_ptr)decoder, fault);
        image_damaged(file, fault);
    }
    if (file->is_cmyk)
        inks_to_rgb(into);
}

const Codec jpeg_codec = {"JPEG", recognises_jpeg, inspect_jpeg, decode_jpeg};
