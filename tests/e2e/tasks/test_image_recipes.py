"""From side files to what the model is given."""

import json

import numpy as np
import pytest
from PIL import Image

from support import ApiError, Graph, StartupError, randn
from support.pictures import mirror, picture, save_folder, saved, seen, send

PHOTO = picture(90, 60)
FILE = saved(PHOTO)
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
STATISTICS = {"image_mean": MEAN, "image_std": STD}
TIMM = {"input_size": [3, 20, 20], "crop_pct": 0.8, "mean": MEAN, "std": STD}


def normalised(size, crop=None, resample=Image.BILINEAR):
    image = PHOTO.resize(size, resample).crop(crop)
    return ((np.asarray(image) / 255 - MEAN) / STD).transpose(2, 0, 1)


def processor(kind, **keys):
    return {"preprocessor_config": {"image_processor_type": kind, **STATISTICS, **keys}}


def own(**keys):
    return {"inferd": {"image": {"mean": MEAN, "std": STD, **keys}}}


CUBIC_CROP = normalised((37, 25), (8, 2, 28, 22), Image.BICUBIC)
RECIPES = {
    "vit": (
        processor("ViTImageProcessorFast", size={"height": 16, "width": 24}),
        normalised((24, 16)),
    ),
    "old vit": ({"preprocessor_config": STATISTICS | {"size": 16}}, normalised((16, 16))),
    "convnext": (processor("ConvNextFeatureExtractor", size=20, crop_pct=0.8), CUBIC_CROP),
    "large convnext": (
        processor("ConvNextImageProcessor", size={"shortest_edge": 384}),
        normalised((384, 384), resample=Image.BICUBIC),
    ),
    "by the model's type": (
        {
            "preprocessor_config": STATISTICS | {"size": 20, "crop_pct": 0.8},
            "config": {"model_type": "resnet"},
        },
        CUBIC_CROP,
    ),
    "clip": (processor("CLIPFeatureExtractor", size=25, crop_size=20), CUBIC_CROP),
    "detr": (processor("DetrFeatureExtractor", size=40, max_size=100), normalised((60, 40))),
    "detr at its longest": (
        processor("DetrImageProcessor", size={"shortest_edge": 40, "longest_edge": 50}),
        normalised((50, 33)),
    ),
    "yolos": (processor("YolosImageProcessor", size=40), normalised((48, 32))),
    "timm": ({"config": {"pretrained_cfg": TIMM}}, CUBIC_CROP),
    "timm rounds to even": (
        {"config": {"pretrained_cfg": TIMM | {"crop_pct": 0.86, "interpolation": "bilinear"}}},
        normalised((34, 23), (7, 2, 27, 22)),
    ),
    "timm squashes": (
        {"config": {"pretrained_cfg": TIMM | {"crop_mode": "squash"}}},
        normalised((25, 25), (2, 2, 22, 22), Image.BICUBIC),
    ),
    "own": (own(resize=25, size=20, filter="bicubic"), CUBIC_CROP),
    "own stretch": (own(size=[16, 24]), normalised((24, 16))),
    "own wins key by key": (
        processor("CLIPImageProcessor", size=25, crop_size=20)
        | {"inferd": {"image": {"filter": "box"}}},
        normalised((37, 25), (8, 2, 28, 22), Image.BOX),
    ),
    "own in place of an unknown one": (
        processor("DonutImageProcessor") | own(size=16),
        normalised((16, 16)),
    ),
    "own letterbox": (own(size=30, fit="letterbox", mean=114, std=1, scale=1), None),
    "own bgr": (
        own(size=16, channel_order="bgr", mean=MEAN[::-1], std=STD[::-1]),
        normalised((16, 16))[::-1],
    ),
}
RECIPES["own letterbox"] = (
    RECIPES["own letterbox"][0],
    np.pad(
        np.int16(PHOTO.resize((30, 20), Image.BILINEAR)).transpose(2, 0, 1) - 114,
        ((0, 0), (5, 5), (0, 0)),
    ),
)


def test_recipes(serve, tmp_path):
    models = [
        save_folder(tmp_path / f"m{i}", mirror(), **files)
        for i, (files, _) in enumerate(RECIPES.values())
    ]
    server = serve(*models)
    for i, (name, (_, expected)) in enumerate(RECIPES.items()):
        np.testing.assert_allclose(
            seen(server, FILE, model=f"m{i}")[0], expected, atol=1e-5, err_msg=name
        )
    assert "WARN" not in server.log.upper()


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_channels_last_in_a_fixed_batch(serve, tmp_path, dtype):
    server = serve(save_folder(tmp_path / "m", mirror((2, 16, 24, 3), dtype), **own()))
    got = seen(server, FILE, FILE, FILE)
    assert got.dtype == dtype
    np.testing.assert_allclose(got, [normalised((24, 16)).transpose(1, 2, 0)] * 3, atol=2e-3)


def test_grey(serve, tmp_path):
    server = serve(
        save_folder(tmp_path / "m", mirror((1, 1, 8, 8)), inferd={"image": {"scale": 1}})
    )
    np.testing.assert_array_equal(
        seen(server, FILE)[0, 0], PHOTO.convert("L").resize((8, 8), Image.BILINEAR)
    )


@pytest.mark.parametrize(
    "files",
    [processor("BitImageProcessor", size=50, crop_size=40), own(resize=25, filter="bicubic")],
)
def test_a_fixed_size_is_the_crop(serve, tmp_path, files):
    server = serve(save_folder(tmp_path / "m", mirror((1, 3, 20, 20)), **files))
    np.testing.assert_allclose(seen(server, FILE)[0], CUBIC_CROP, atol=1e-5)


def test_padding_is_masked(serve, tmp_path):
    sizes = {"size": {"max_height": 30, "max_width": 30}, "pad_size": {"height": 32, "width": 32}}
    case = mirror(mask=["n", "h", "w"])
    server = serve(save_folder(tmp_path / "m", case, **processor("DetrImageProcessor", **sizes)))
    padding = ((0, 0), (0, 12), (0, 2))
    np.testing.assert_allclose(
        seen(server, FILE)[0], np.pad(normalised((30, 20)), padding), atol=1e-5
    )
    np.testing.assert_array_equal(
        seen(server, FILE, name="mask"), np.pad(np.ones((1, 20, 30)), padding)
    )


def test_a_mask_of_its_own_size(serve, tmp_path):
    case = mirror(mask=["n", 64, 64])
    server = serve(save_folder(tmp_path / "m", case, **processor("DetrImageProcessor", size=20)))
    np.testing.assert_array_equal(seen(server, FILE, name="mask"), np.ones((1, 64, 64)))


@pytest.mark.parametrize("files", [{}, {"inferd": {"image": {"fit": "crop"}}}])
def test_normalisation_is_never_guessed(serve, tmp_path, files):
    model = save_folder(tmp_path / "m", mirror((1, 3, 16, 24)), **files)
    with pytest.raises(ApiError) as caught:
        seen(serve(model), FILE)
    assert caught.value.status == 400
    shown = caught.value.message[caught.value.message.index('{"image"') :]
    assert json.loads(shown)["image"]["size"] == [16, 24]
    (tmp_path / "m" / "inferd.json").write_text(shown)
    assert seen(serve(model), FILE).shape == (1, 3, 16, 24)


def test_an_unknown_processor_is_a_warning(serve, tmp_path):
    server = serve(
        save_folder(tmp_path / "m", mirror(), **processor("DonutImageProcessor", size=8))
    )
    assert server.log.count("DonutImageProcessor") == 1
    with pytest.raises(ApiError, match="400.*DonutImageProcessor.*inferd.json"):
        seen(server, FILE)
    assert server.infer({"pixel_values": randn(1, 3, 2, 2)})["seen"].shape == (1, 3, 2, 2)


def test_sound_is_no_recipe_and_no_warning(serve, tmp_path):
    sound = {"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": 16000}
    server = serve(save_folder(tmp_path / "m", mirror(), preprocessor_config=sound))
    assert "WARN" not in server.log.upper()
    with pytest.raises(ApiError, match="400.*nothing says how"):
        seen(server, FILE)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"means": 0}, "unknown key 'means'"),
        ({"size": [8, 8]}, r"size is \[8, 8\], but the model takes \[16, 24\]"),
        ({"size": 0}, "size: expected a whole number"),
        ({"std": [1, 0, 1]}, "std: expected numbers above 0"),
        ({"mean": [1, 2]}, "mean: expected a number, or a list of one or three"),
        ({"mean": [123, 117, 104]}, "set it to 1"),
        ({"resize": 30, "fit": "stretch"}, "fit must be crop"),
        ({"filter": "cubic"}, "expected one of: nearest"),
    ],
)
def test_a_bad_image_in_inferd_json_fails_the_load(serve, tmp_path, keys, words):
    with pytest.raises(StartupError, match=f"inferd.json.*{words}"):
        serve(save_folder(tmp_path / "m", mirror((1, 3, 16, 24)), **own(**keys)))


def pooling(output, width):
    g = Graph()
    means = g.Flatten(g.GlobalAveragePool(g.input(np.float32([0]), "x", ["n", 3, 20, 20])))
    return g.build(g.MatMul(means, randn(3, width), outputs=output))


@pytest.mark.parametrize(
    ("output", "width", "files", "key"),
    [
        (
            "y",
            10,
            {"config": {"num_classes": 10, "num_features": 6, "pretrained_cfg": TIMM}},
            "labels",
        ),
        (
            "y",
            6,
            {"config": {"num_classes": 10, "num_features": 6, "pretrained_cfg": TIMM}},
            "embedding",
        ),
        ("y", 7, {"config": {"num_classes": 0, "pretrained_cfg": TIMM}}, "embedding"),
        ("logits", 6, processor("ViTImageProcessor", size=20), "labels"),
        ("image_embeds", 6, processor("CLIPImageProcessor", size=20, crop_size=20), "embedding"),
        ("pooler_output", 6, processor("ViTImageProcessor", size=20), "embedding"),
    ],
)
def test_the_task_is_recognised(serve, tmp_path, output, width, files, key):
    server = serve(save_folder(tmp_path / "m", pooling(output, width), **files))
    assert list(send(server, FILE)["results"][0]) == [key]
