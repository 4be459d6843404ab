"""Usage: FOLDER. Writes a small file of each format, with a choice of recipe after it."""

import random
import sys
from pathlib import Path

from support.pictures import picture, saved

KINDS = [
    ("JPEG", "RGB", {"orientation": 6}),
    ("JPEG", "CMYK", {"progressive": True}),
    ("PNG", "P", {"orientation": 3}),
    ("PNG", "RGBA", {}),
    ("WEBP", "RGBA", {"orientation": 7}),
    ("WEBP", "RGB", {"lossless": True}),
    ("BMP", "RGB", {}),
    ("BMP", "1", {}),
    ("PPM", "RGB", {}),
    ("PPM", "L", {}),
]

if __name__ == "__main__":
    for i, (kind, mode, options) in enumerate(KINDS):
        file = saved(picture(9, 5).convert(mode), kind, **options)
        Path(sys.argv[1], f"{kind}-{mode}").write_bytes(file + random.Random(i).randbytes(8))
