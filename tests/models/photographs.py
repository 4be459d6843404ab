"""Photographs as files, from those that scikit-image and scikit-learn ship."""

import functools

import numpy as np
import skimage.data
from PIL import Image, ImageFilter

from support.pictures import saved

NAMES = ("chelsea", "coffee", "astronaut", "rocket", "stereo_motorcycle", "camera")


def original(name):
    pixels = getattr(skimage.data, name)()
    return Image.fromarray(pixels[0] if isinstance(pixels, tuple) else pixels)


def enlarged(name, size):
    """A mere enlargement would be too smooth to stand for a camera's picture. So the photograph's
    own detail is tiled over it at two scales, and then a sensor's noise."""
    photo = original(name).convert("RGB")
    pixels = np.array(photo.resize(size, Image.BICUBIC), np.int16)
    for zoom in (1, 3):
        tile = photo.resize((photo.width * zoom, photo.height * zoom), Image.BICUBIC)
        detail = np.int16(tile) - np.int16(tile.filter(ImageFilter.GaussianBlur(zoom)))
        repeats = (-(-size[1] // tile.height), -(-size[0] // tile.width), 1)
        pixels += np.tile(detail, repeats)[: size[1], : size[0]]
    pixels += np.random.default_rng(0).integers(-4, 5, (*size[::-1], 1), np.int16)
    return Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8))


@functools.cache
def from_camera(name, size=(4032, 3024), orientation=1):
    """A phone's JPEG. With an orientation of 6 it is stored on its side."""
    image = enlarged(name, size)
    return saved(
        image.transpose(Image.ROTATE_90) if orientation == 6 else image,
        "JPEG",
        orientation,
        quality=92,
    )


@functools.cache
def small():
    return {
        "chelsea.png": saved(original("chelsea")),
        "coffee.jpg": saved(original("coffee"), "JPEG", quality=90, progressive=True),
        "astronaut.webp": saved(original("astronaut"), "WEBP"),
        "rocket.jpg": saved(original("rocket").transpose(Image.ROTATE_270), "JPEG", 8),
        "motorcycle.jpg": saved(original("stereo_motorcycle"), "JPEG"),
        "camera.png": saved(original("camera")),
    }


def large():
    return {
        "large chelsea.jpg": from_camera("chelsea"),
        "large coffee.jpg": from_camera("coffee", (3001, 2103), 6),
        "large motorcycle.jpg": from_camera("stereo_motorcycle", (6000, 4200)),
    }
