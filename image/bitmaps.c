/* The formats that hold plain rows of pixels: BMP without compression, and binary PGM and PPM. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "image/codec.h"

/* The places of a BMP's fields. */
enum {
    BMP_ROWS_OFFSET = 10,
    BMP_INFO = 14,
    BMP_WIDTH = 18,
    BMP_HEIGHT = 22,
    BMP_DEPTH = 28,
    BMP_COMPRESSION = 30,
    BMP_MASKS = 54,
};

static uint32_t bmp_field(const ImageFile *file, size_t at, int bytes)
{
    image_require_bytes(file, at, (size_t)bytes);
    return little_endian(file->bytes + at, bytes);
}

static size_t bmp_row_bytes(const ImageFile *file)
{
    return align_up((size_t)file->stored.width * bmp_field(file, BMP_DEPTH, 2), 32) / 8;
}

static bool recognises_bmp(const ImageFile *file)
{
    return image_has_at(file, 0, "BM") && file->length >= BMP_WIDTH &&
           bmp_field(file, BMP_INFO, 4) <= UINT8_MAX;
}

static void inspect_bmp(ImageFile *file)
{
    enum { UNCOMPRESSED = 0, MASKED = 3 };
    uint32_t depth = bmp_field(file, BMP_DEPTH, 2), coding = bmp_field(file, BMP_COMPRESSION, 4);
    bool has_usual_masks = coding == MASKED && depth == 32 &&
                           bmp_field(file, BMP_MASKS, 4) == 0xFF0000 &&
                           bmp_field(file, BMP_MASKS + 8, 4) == 0xFF;
    require(bmp_field(file, BMP_INFO, 4) >= BMP_MASKS - BMP_INFO &&
                (coding == UNCOMPRESSED || has_usual_masks) &&
                (depth == 1 || depth == 4 || depth == 8 || depth == 24 || depth == 32),
            "of BMP images, only uncompressed ones with 1, 4, 8, 24 or 32 bits are supported");
    image_set_extent(file, (int32_t)bmp_field(file, BMP_WIDTH, 4),
                     llabs((int32_t)bmp_field(file, BMP_HEIGHT, 4)));
    image_require_bytes(file, bmp_field(file, BMP_ROWS_OFFSET, 4),
                        bmp_row_bytes(file) * (size_t)file->stored.height);
}

static void decode_bmp(Arena *scratch, const ImageFile *file, const Picture *into)
{
    (void)scratch;
    size_t depth = bmp_field(file, BMP_DEPTH, 2), rows = bmp_field(file, BMP_ROWS_OFFSET, 4);
    size_t palette = BMP_INFO + bmp_field(file, BMP_INFO, 4);
    bool is_top_down = (int32_t)bmp_field(file, BMP_HEIGHT, 4) < 0;
    for (int y = 0; y < into->extent.height; y++) {
        stop_check(into->extent.width);
        size_t row = rows + (size_t)y * bmp_row_bytes(file);
        uint8_t *to = picture_row(into, is_top_down ? y : into->extent.height - 1 - y);
        for (size_t bit = 0; bit < (size_t)into->extent.width * depth; bit += depth) {
            size_t at = row + bit / 8;
            if (depth <= 8) {
                size_t colour = file->bytes[at] >> (8 - depth - bit % 8) & ((1U << depth) - 1);
                at = palette + 4 * colour;
                if (at + 4 > rows)
                    image_damaged(file, "a colour is not in its palette");
            }
            for (size_t c = 0; c < 3; c++)
                *to++ = file->bytes[at + 2 - c];
        }
    }
}

const Codec bmp_codec = {"BMP", recognises_bmp, inspect_bmp, decode_bmp};

typedef struct {
    int64_t width, height, white;
    int channels, sample_bytes;
    size_t rows_at;
} PnmHeader;

static bool recognises_pnm(const ImageFile *file)
{
    return file->length > 2 && file->bytes[0] == 'P' && file->bytes[1] >= '1' &&
           file->bytes[1] <= '7' && isspace(file->bytes[2]);
}

/* After any white space and comments. It saturates. */
static int64_t pnm_number(const ImageFile *file, size_t *at)
{
    int64_t number = -1;
    for (bool in_comment = false;; ++*at) {
        image_require_bytes(file, *at, 1);
        stop_check(1);
        uint8_t byte = file->bytes[*at];
        in_comment = number < 0 && (byte == '#' || (in_comment && byte != '\n' && byte != '\r'));
        if (!in_comment && isdigit(byte))
            number = MIN(MAX(number, 0) * 10 + (byte - '0'), INT32_MAX);
        else if (number >= 0 || !(in_comment || isspace(byte)))
            return number;
    }
}

static PnmHeader pnm_header(const ImageFile *file)
{
    char kind = (char)file->bytes[1];
    require(kind == '5' || kind == '6', "of PNM images, P5 and P6 are supported, not P%c", kind);
    PnmHeader header = {.channels = kind == '5' ? 1 : 3, .rows_at = 2};
    header.width = pnm_number(file, &header.rows_at);
    header.height = pnm_number(file, &header.rows_at);
    header.white = pnm_number(file, &header.rows_at);
    if (header.white < 1 || header.white > UINT16_MAX)
        image_damaged(file, "its header has no greatest value from 1 to 65535");
    header.sample_bytes = header.white > UINT8_MAX ? 2 : 1;
    header.rows_at++;
    return header;
}

static void inspect_pnm(ImageFile *file)
{
    PnmHeader header = pnm_header(file);
    image_set_extent(file, header.width, header.height);
    image_require_bytes(
        file, header.rows_at,
        (uint64_t)(extent_area(file->stored) * header.channels * header.sample_bytes));
}

static void decode_pnm(Arena *scratch, const ImageFile *file, const Picture *into)
{
    PnmHeader header = pnm_header(file);
    uint8_t *levels = arena_buffer(scratch, (size_t)header.white + 1, 1), *to = into->bytes;
    for (int i = 0; i <= header.white; i++)
        levels[i] = (uint8_t)rint(i / (double)header.white * UINT8_MAX);
    const uint8_t *from = file->bytes + header.rows_at;
    for (int64_t left = extent_area(into->extent); left > 0; left--) {
        stop_check(3);
        for (int c = 0; c < 3; c++) {
            *to++ = levels[MIN(big_endian(from, header.sample_bytes), header.white)];
            from += header.channels == 3 || c == 2 ? header.sample_bytes : 0;
        }
    }
}

const Codec pnm_codec = {"PNM", recognises_pnm, inspect_pnm, decode_pnm};
