"""Image files, and tiny models that take them."""

import base64
import io
import json
import struct
import zlib

import numpy as np
from onnx import helper
from PIL import Image, ImageOps

from support.models import Graph
from support.tensors import decode

ORIENTATION = 0x112


def picture(width, height, seed=0):
    """Smooth colours under noise, so that a shift or another filter shows."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (5, 7, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.BICUBIC), np.int16)
    noise = rng.integers(-40, 41, smooth.shape, np.int16)
    return Image.fromarray(np.clip(smooth + noise, 0, 255).astype(np.uint8))


def saved(image, kind="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ORIENTATION] = orientation
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def opened(file):
    """As transformers' pipelines open a file."""
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, rows, depth=8, colour=2, interlace=0, before=b"", after=b""):
    """For what Pillow does not write. `before` and `after` are chunks around the pixels."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace)
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    chunks = png_chunk(b"IHDR", header) + before + pixels + after + png_chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def save_folder(folder, case, metadata=None, **side_files):
    """model.onnx, and NAME.json for each keyword. Returns the argument that serves it."""
    helper.set_model_props(case.model, {k: str(v) for k, v in (metadata or {}).items()})
    case.save(folder / "model.onnx")
    for name, content in side_files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return f"{folder.name}={folder}"


def mirror(shape=("n", 3, "h", "w"), dtype=np.float32, mask=None):
    """Gives back its input as "seen", and any pixel_mask as "mask"."""
    g = Graph()
    outputs = [g.Identity(g.input(np.zeros(1, dtype), "pixel_values", shape), outputs="seen")]
    if mask:
        outputs.append(g.Identity(g.input(np.int64([1]), "pixel_mask", mask), outputs="mask"))
    return g.build(*outputs)


def send(server, *files, route="/infer", **fields):
    images = [base64.b64encode(file).decode() for file in files]
    return server.post(route, {"images": images, **fields})


def seen(server, *files, name="seen", **fields):
    """What the model was given."""
    return decode(send(server, *files, outputs=[name], encoding="b64", **fields)["outputs"][name])
