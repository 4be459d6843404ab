"""Decoding and resizing, held to Pillow's bytes."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from support import ApiError, Server, node_case
from support.pictures import mirror, opened, picture, png, png_chunk, save_folder, saved, seen

FILTERS = ["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]  # by Pillow's numbers
SIZE = (24, 20)
PHOTO = picture(61, 43)
BYTES = ("n", "h", "w", 3)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    models = [save_folder(root / "plain", mirror(BYTES, np.uint8))]
    for name in FILTERS:
        own = {"image": {"size": SIZE[::-1], "filter": name}}
        models.append(save_folder(root / name, mirror(BYTES, np.uint8), inferd=own))
    models.append(save_folder(root / "single", mirror((1, *SIZE[::-1], 3), np.uint8)))
    with Server(*models, "--threads", 3) as started:
        yield started


def refusal(server, *files, model="bilinear"):
    with pytest.raises(ApiError) as caught:
        seen(server, *files, model=model)
    return caught.value


def interlaced(image):
    starts_and_steps = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4)]
    starts_and_steps += [(1, 0, 2, 2), (0, 1, 1, 2)]
    passes = [np.asarray(image)[y::dy, x::dx] for x, y, dx, dy in starts_and_steps]
    return png(*image.size, [row.tobytes() for part in passes for row in part], interlace=1)


def deep_rows(mode):
    return [(row.astype(np.uint16) * 256 + 200).astype(">u2").tobytes() for row in np.asarray(mode)]


def translucent(mode="RGBA"):
    image = PHOTO.convert(mode)
    image.putalpha(picture(*PHOTO.size, seed=1).convert("L"))
    return image


def as_ycck(file):
    """The same coded data under Adobe's other transform."""
    at = file.index(b"Adobe") + 11
    return file[:at] + b"\2" + file[at + 1 :]


def with_stray_bytes(file):
    return file.replace(b"\xff\xdb", b"stray\xff\xdb", 1)


ROWS = [row.tobytes() for row in np.asarray(PHOTO)]
JPEG = saved(PHOTO, "JPEG")
FILES = {
    "jpeg": JPEG,
    "jpeg 4:4:4": saved(PHOTO, "JPEG", subsampling=0),
    "jpeg 4:2:2": saved(PHOTO, "JPEG", subsampling=1),
    "jpeg progressive": saved(PHOTO, "JPEG", progressive=True),
    "jpeg restarts": saved(PHOTO, "JPEG", restart_marker_blocks=2),
    "jpeg grey": saved(PHOTO.convert("L"), "JPEG"),
    "jpeg rgb": saved(PHOTO, "JPEG", keep_rgb=True),
    "jpeg cmyk": saved(Image.frombytes("CMYK", PHOTO.size, translucent().tobytes()), "JPEG"),
    "jpeg ycck": as_ycck(saved(PHOTO.convert("CMYK"), "JPEG", progressive=True)),
    "jpeg with stray bytes": with_stray_bytes(JPEG),
    "jpeg with a video after it": JPEG + b"\0\0\0\x18ftypmp42\xff\xda" * 100,
    "jpeg with a thumbnail": JPEG[:2]
    + b"\xff\xe3"
    + struct.pack(">H", len(JPEG) + 2)
    + JPEG
    + JPEG[2:],
    "png": saved(PHOTO),
    "png grey": saved(PHOTO.convert("L")),
    "png 1 bit": saved(PHOTO.convert("1")),
    "png palette": saved(PHOTO.quantize(200), transparency=3),
    "png palette of 4 bits": saved(PHOTO.quantize(13), bits=4),
    "png alpha": saved(translucent()),
    "png grey alpha": saved(translucent("LA")),
    "png 16 bits": png(*PHOTO.size, deep_rows(PHOTO), depth=16),
    "png interlaced": interlaced(PHOTO),
    "png with many notes": png(*PHOTO.size, ROWS, before=png_chunk(b"tEXt", b"a\0b") * 2000),
    "webp": saved(PHOTO, "WEBP"),
    "webp lossless": saved(PHOTO, "WEBP", lossless=True),
    "webp alpha": saved(translucent(), "WEBP"),
    "webp in many parts": saved(picture(300, 200), "WEBP", lossless=True, method=0),
    "webp lossy in many parts": saved(picture(400, 300), "WEBP", quality=95, method=0),
    "bmp": saved(PHOTO, "BMP"),
    "bmp palette": saved(PHOTO.quantize(99), "BMP"),
    "bmp 1 bit": saved(PHOTO.convert("1"), "BMP"),
    "bmp 32 bits": saved(translucent(), "BMP"),
    "ppm": saved(PHOTO, "PPM"),
    "pgm": saved(PHOTO.convert("L"), "PPM"),
    "pgm with a comment": b"P5\n# 9 9\n3 1 15\n\0\7\17",
}


@pytest.mark.parametrize("name", FILES)
def test_pixels_are_pillows(server, name):
    np.testing.assert_array_equal(seen(server, FILES[name], model="plain")[0], opened(FILES[name]))


def test_deep_grey_keeps_its_high_bytes(server):
    """Pillow's convert clips it, to nearly all white."""
    grey = PHOTO.convert("L")
    file = png(*grey.size, deep_rows(grey), depth=16, colour=0)
    np.testing.assert_array_equal(seen(server, file, model="plain")[0], grey.convert("RGB"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 10))
def test_exif_turns_it_upright(server, kind, orientation):
    file = saved(PHOTO, kind, orientation)
    np.testing.assert_array_equal(seen(server, file, model="plain")[0], opened(file))


def test_little_endian_exif_after_the_pixels(server):
    exif = b"II*\0" + struct.pack("<IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)
    file = png(*PHOTO.size, ROWS, after=png_chunk(b"eXIf", exif))
    np.testing.assert_array_equal(seen(server, file, model="plain")[0], np.rot90(PHOTO, -1))


@pytest.mark.parametrize("name", FILTERS)
def test_resizing_is_pillows(server, name):
    rng = np.random.default_rng(1)
    sizes = [(1, 1), SIZE, (48, 40), (2, 300), (300, 2), *rng.integers(1, 150, (27, 2)).tolist()]
    files = [saved(picture(*size, seed=i), "PNG", i % 8 + 1) for i, size in enumerate(sizes)]
    for file, got in zip(files, seen(server, *files, model=name), strict=True):
        np.testing.assert_array_equal(got, opened(file).resize(SIZE, FILTERS.index(name)))


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_has_pillows_bytes_too(server, orientation):
    """Decoding it smaller would be faster, but moves a ResNet's scores by up to 0.02."""
    file = saved(picture(805, 777), "JPEG", orientation)
    np.testing.assert_array_equal(seen(server, file, model="bicubic")[0], opened(file).resize(SIZE))


def test_a_model_of_one_image_gets_each_in_turn(server):
    files = [saved(picture(30 + i, 30, seed=i)) for i in range(8)]
    expected = [opened(file).resize(SIZE, Image.BILINEAR) for file in files]
    np.testing.assert_array_equal(seen(server, *files, model="single"), expected)


@pytest.mark.parametrize("name", ["jpeg", "jpeg progressive", "png", "webp", "bmp", "ppm"])
def test_a_truncated_image_is_named(server, name):
    file = FILES[name]
    for length in (20, len(file) // 2, len(file) - 20):
        error = refusal(server, JPEG, file[:length], JPEG)
        assert error.status == 400 and "images[1]" in error.message and "truncated" in error.message


def test_a_damaged_image_is_named(server):
    def scrambled(file):
        return file[: len(file) // 2] + bytes(64) + file[len(file) // 2 + 64 :]

    cut = JPEG[: len(JPEG) - 300] + b"\xff\xd9"
    lossless = FILES["webp lossless"]
    blanked = lossless[:25] + b"\xff" * (len(lossless) - 25)
    for file in (cut, with_stray_bytes(cut), scrambled(FILES["png"]), blanked):
        error = refusal(server, JPEG, JPEG, file)
        assert error.status == 400 and "images[2]" in error.message and "damaged" in error.message


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (saved(PHOTO, "GIF"), "a GIF image"),
        (saved(PHOTO, "TIFF"), "a TIFF image"),
        (b"\0\0\0\x18ftypheic\0\0\0\0", "a HEIC image"),
        (b"\0\0\0\x1cftypavif\0\0\0\0", "an AVIF image"),
        (b"<!doctype html>", "an HTML"),
        (b"\1\2\3", "no known image format"),
        (saved(PHOTO, "WEBP", save_all=True, append_images=[picture(61, 43, 1)]), "animated WebP"),
        (JPEG.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"), "12 bits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(server, file, words):
    error = refusal(server, file)
    assert error.status == 400 and words in error.message


def claiming(file, width, height):
    old = struct.pack(">BHH", 8, *PHOTO.size[::-1])
    return file.replace(old, struct.pack(">BHH", 8, height, width), 1)


def test_too_many_pixels_are_refused_from_the_header(server):
    for file in (claiming(JPEG, 20000, 20000), png(20000, 20000, []), png(2**31 - 1, 1, [])):
        error = refusal(server, file)
        assert error.status == 413 and "268435456" in error.message


def test_thousands_of_scans_are_refused(server):
    file = FILES["jpeg progressive"]
    last = file[file.rindex(b"\xff\xda") : -2]
    assert "more than 64 scans" in refusal(server, file[:-2] + last * 3000 + file[-2:]).message


def test_notes_in_a_png_are_never_inflated(server):
    note = png_chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(1 << 20))[:-9])
    got = seen(server, png(*PHOTO.size, ROWS, before=note), model="plain")[0]
    np.testing.assert_array_equal(got, PHOTO)


def test_the_libraries_buffers_are_charged(serve, tmp_path):
    model = save_folder(tmp_path / "small", mirror((1, 8, 8, 3), np.uint8))
    server = serve(model, "--max-run-memory", "5MiB", "--threads", 3)
    flat = Image.new("RGB", (1000, 1000), "teal")
    jpeg = {"kind": "JPEG", "subsampling": 0}
    for fitting in (saved(flat, **jpeg), saved(flat, "WEBP", method=0)):
        assert seen(server, *[fitting] * 3).shape == (3, 8, 8, 3)  # though not side by side
    for file in (
        saved(flat, progressive=True, **jpeg),
        saved(flat, "WEBP", lossless=True, method=0),
    ):
        assert refusal(server, file, model="small").status == 413


def test_a_deadline_stops_decoding(server):
    file = png(8000, 8000, [bytes(1000)] * 8000, depth=1, colour=0)
    with pytest.raises(ApiError) as caught:
        seen(server, file, model="bilinear", timeout_ms=20)
    assert caught.value.status == 504


def test_a_deadline_stops_a_jpeg_between_its_scans(server):
    """Arithmetic coding needs no data to fill a scan. Only the last scan is damaged, so a decoder
    that got that far would answer 400."""

    def segment(code, data):
        return struct.pack(">BBH", 0xFF, code, len(data) + 2) + data

    file = b"\xff\xd8" + segment(0xDB, b"\0" + b"\1" * 64)
    file += segment(0xCA, struct.pack(">BHHB", 8, 6000, 6000, 1) + b"\1\x11\0")
    file += segment(0xDA, b"\1\1\0\0\0\0") + segment(0xDA, b"\1\1\0\1\x3f\0") * 62
    file += segment(0xDA, b"\1\7\0\1\x3f\0") + b"\xff\xd9"
    with pytest.raises(ApiError) as caught:
        seen(server, file, model="bilinear", timeout_ms=20)
    assert caught.value.status == 504


@pytest.mark.parametrize("pixel_format", ["RGB", "BGR", "Grayscale"])
def test_image_decoder(engine, pixel_format):
    stream = np.frombuffer(saved(PHOTO, "JPEG", orientation=6), np.uint8)
    stored = np.asarray(Image.open(io.BytesIO(stream)))
    grey = np.asarray(Image.fromarray(stored).convert("L"))[..., None]
    expected = {"RGB": stored, "BGR": stored[..., ::-1], "Grayscale": grey}[pixel_format]
    engine.check_op("ImageDecoder", stream, pixel_format=pixel_format, expected=[expected])


def test_image_decoder_names_what_it_cannot_read(engine):
    stream = np.frombuffer(saved(PHOTO, "TIFF"), np.uint8)
    assert "a TIFF image" in engine.refusal(node_case("ImageDecoder", stream))
