#include "ir/support/formats.h"

#include <ctype.h>
#include <string.h>

#include "ir/support/memory.h"

enum { SAMPLE_BYTES = 1024 };

#define EXPORT "; export it to ONNX"
#define DECODE "; decode it, and send its numbers as a tensor"
#define AS_IMAGE "; send it in base64 as \"images\", or as it is to /infer"
#define AS_TENSOR "; send its elements as a tensor's \"data\", or its bytes as \"b64\""
#define NAME_CODING "; name that in a Content-Encoding header"
#define PICKLE "a Python pickle", "; export the model to ONNX"

#define MAGIC(offset, text, ...)        \
    {                                   \
        offset, sizeof(text) - 1, text, \
        {                               \
            __VA_ARGS__                 \
        }                               \
    }

static const struct {
    size_t offset, length;
    const char *magic;
    Format format;
} signatures[] = {
    MAGIC(0, "version https://git-lfs", "a Git LFS pointer",
          "; fetch the model with `git lfs pull`"),
    MAGIC(0, "PK\3\4", "a ZIP archive", ", as PyTorch's .pt and Keras's files are" EXPORT,
          ", as NumPy's .npz and PyTorch's .pt files are"),
    MAGIC(0, "\x80\2", "a Python pickle", ", such as a PyTorch .pt file" EXPORT),
    MAGIC(0, "\x80\3", PICKLE),
    MAGIC(0, "\x80\4", PICKLE),
    MAGIC(0, "\x80\5", PICKLE),
    MAGIC(0, "\x89HDF", "an HDF5 file", ", such as a Keras model" EXPORT),
    MAGIC(0, "\x1f\x8b", "a gzip file", "; unpack it first", NAME_CODING),
    MAGIC(0, "\x78\1", "deflate data", NULL, NAME_CODING),
    MAGIC(0, "\x78\x9c", "deflate data", NULL, NAME_CODING),
    MAGIC(0, "\x78\xda", "deflate data", NULL, NAME_CODING),
    MAGIC(0, "\x28\xb5\x2f\xfd", "a Zstandard file", "; unpack it first"),
    MAGIC(0, "GGUF", "a GGUF file"),
    MAGIC(4, "TFL3", "a TensorFlow Lite model", "; convert it to ONNX"),
    MAGIC(4, "ORTM", "in ONNX Runtime's own .ort format", "; use the .onnx file it was made from"),
    MAGIC(5, "\0\0\0{\"", "a safetensors file", ", which has weights but no graph"),
    MAGIC(0, "\x93NUMPY", "a NumPy .npy file", NULL, AS_TENSOR),
    MAGIC(0, "PAR1", "a Parquet file"),
    MAGIC(0, "ARROW1", "an Arrow file"),
    MAGIC(0, "\xff\xd8\xff", "a JPEG image", NULL, AS_IMAGE),
    MAGIC(0, "\x89PNG", "a PNG image", NULL, AS_IMAGE),
    MAGIC(0, "GIF8", "a GIF image", NULL, DECODE),
    MAGIC(0, "II*\0", "a TIFF image", NULL, DECODE),
    MAGIC(0, "MM\0*", "a TIFF image", NULL, DECODE),
    MAGIC(8, "WEBPVP8", "a WebP image", NULL, AS_IMAGE),
    MAGIC(4, "ftyphei", "a HEIC image", NULL, DECODE),
    MAGIC(4, "ftypmif1", "a HEIF image", NULL, DECODE),
    MAGIC(4, "ftypavi", "an AVIF image", NULL, DECODE),
    MAGIC(4, "jP  \r\n", "a JPEG 2000 image", NULL, DECODE),
    MAGIC(0, "\xff\x4f\xff\x51", "a JPEG 2000 image", NULL, DECODE),
    MAGIC(4, "JXL \r\n", "a JPEG XL image", NULL, DECODE),
    MAGIC(0, "\xff\n", "a JPEG XL image", NULL, DECODE),
    MAGIC(0, "8BPS", "a Photoshop image", NULL, DECODE),
    MAGIC(0, "<svg", "an SVG image", NULL, DECODE),
    MAGIC(128, "DICM", "a DICOM image", NULL, DECODE),
    MAGIC(0, "P5\n", "a PGM image", NULL, AS_IMAGE),
    MAGIC(0, "P6\n", "a PPM image", NULL, AS_IMAGE),
    MAGIC(8, "WAVEfmt", "a WAV recording", NULL, DECODE),
    MAGIC(0, "fLaC", "a FLAC recording", NULL, DECODE),
    MAGIC(0, "OggS", "an Ogg recording", NULL, DECODE),
    MAGIC(0, "ID3", "an MP3 recording", NULL, DECODE),
    MAGIC(0, "%PDF-", "a PDF document"),
    MAGIC(0, "--", "a multipart form", NULL, "; with curl, use -d and not -F"),
    MAGIC(0, "@", "the name of a file", NULL, "; send what the file holds"),
    MAGIC(0, "{\0", "UTF-16 text", NULL, "; encode it as UTF-8"),
    MAGIC(0, "<", "an HTML or XML page", ", perhaps from a failed download"),
    MAGIC(0, "ir_version", "ONNX in text form", "; save it as binary protobuf"),
};

bool looks_binary(const char *bytes, size_t length)
{
    for (size_t i = 0; i < MIN(length, SAMPLE_BYTES); i++)
        if ((unsigned char)bytes[i] < ' ' && !isspace((unsigned char)bytes[i]))
            return true;
    return false;
}

/* Those that have no signature. */
static const Format *text_format(const char *text, size_t length)
{
    static const Format form = {"a URL-encoded form", NULL, "; in Python, use json= and not data="};
    static const Format table = {"CSV text", NULL,
                                 "; send it to /infer with Content-Type: text/csv"};
    if (!isalnum((unsigned char)*text) && *text != '%' && *text != '-')
        return NULL;
    size_t key = 0;
    while (key < length && (isalnum((unsigned char)text[key]) || strchr("%+-._[]", text[key])))
        key++;
    if (key < length && text[key] == '=')
        return &form;
    const char *line_end = memchr(text, '\n', length);
    return line_end && memchr(text, ',', (size_t)(line_end - text)) ? &table : NULL;
}

const Format *format_of(const char *bytes, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(signatures); i++)
        if (length >= signatures[i].offset + signatures[i].length &&
            memcmp(bytes + signatures[i].offset, signatures[i].magic, signatures[i].length) == 0)
            return &signatures[i].format;
    static const Format bmp = {"a BMP image", NULL, AS_IMAGE}; /* text may begin as it does */
    if (length == 0 || looks_binary(bytes, length))
        return length > 2 && memcmp(bytes, "BM", 2) == 0 ? &bmp : NULL;
    return text_format(bytes, MIN(length, SAMPLE_BYTES));
}
