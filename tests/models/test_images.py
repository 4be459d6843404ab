"""Photographs through real models, against transformers, timm and Ultralytics."""

import functools
import json

import numpy as np
import pytest
import timm
import torch
import transformers

from models import image_folders, photographs
from models.image_folders import DETR, DINO, RESNET, TIMM_FEATURES, TIMM_RESNET, VIT
from support import ApiError
from support.pictures import mirror, opened, picture, save_folder, saved, seen, send

SCORE_TOLERANCE = 0.02
BOX_TOLERANCE = 4


def results(server, files, **fields):
    return dict(zip(files, send(server, *files.values(), **fields)["results"], strict=True))


def timm_model(repository, **options):
    module = timm.create_model(f"hf-hub:{repository}", pretrained=True, **options).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    return torch.no_grad()(lambda image: module(transform(image)[None])[0])


@functools.cache
def classifier(repository):
    """From a picture to its best label and that one's score."""
    if repository == TIMM_RESNET:
        run = timm_model(repository)

        def classify(image):
            score, label = run(image).softmax(0).max(0)
            return {"label": str(int(label)), "score": float(score)}

        return classify
    pipeline = transformers.pipeline("image-classification", repository)
    return lambda image: pipeline(image)[0]


@pytest.mark.parametrize("repository", [RESNET, TIMM_RESNET, VIT])
def test_classification(serve, repository):
    server = serve(f"m={image_folders.folder(repository)}")
    files = photographs.small() | photographs.large()
    for name, result in results(server, files).items():
        got, expected = result["labels"][0], classifier(repository)(opened(files[name]))
        print(f"{name}: {got['label']}, off by {got['score'] - expected['score']:.4f}")
        assert got["label"] == expected["label"], name
        assert got["score"] == pytest.approx(expected["score"], abs=SCORE_TOLERANCE), name


def test_fifty_megapixels_under_the_default_limits(serve):
    server = serve(f"m={image_folders.folder(RESNET)}")
    image = photographs.original("chelsea").resize((8660, 5774))
    expected = classifier(RESNET)(image)
    for file in (
        saved(image, "JPEG", progressive=True, quality=95),
        saved(image, compress_level=1),
    ):
        got = server.post("/infer", file)["results"][0]["labels"][0]
        assert got == {
            "label": expected["label"],
            "score": pytest.approx(expected["score"], abs=SCORE_TOLERANCE),
        }


def dino():
    processor = transformers.AutoImageProcessor.from_pretrained(DINO)
    module = transformers.AutoModel.from_pretrained(DINO)
    return torch.no_grad()(
        lambda image: module(**processor(image, return_tensors="pt"))[0][0].mean(0)
    )


@pytest.mark.parametrize("repository", [DINO, TIMM_FEATURES])
def test_embedding(serve, repository):
    embed = dino() if repository == DINO else timm_model(repository, num_classes=0)
    files = photographs.small()
    for name, result in results(serve(f"m={image_folders.folder(repository)}"), files).items():
        expected = torch.nn.functional.normalize(embed(opened(files[name])), dim=0)
        assert np.dot(result["embedding"], expected.numpy()) > 0.9999, name


def assert_same_boxes(got, expected, threshold, what, tolerance=BOX_TOLERANCE):
    """Each box of either has its twin in the other, unless it may have fallen just short there."""
    worst = 0
    for ours, theirs in ((got, expected), (expected, got)):
        for box in (box for box in ours if box["score"] > threshold + SCORE_TOLERANCE):
            distances = [
                np.abs(np.subtract(box["box"], other["box"])).max()
                for other in theirs
                if other["label"] == box["label"]
                and abs(other["score"] - box["score"]) <= SCORE_TOLERANCE
            ]
            worst = max(worst, min(distances, default=np.inf))
            assert worst <= tolerance, f"{what}: {box}"
    print(f"{what}: {len(got)} boxes of {len(expected)}, within {worst:.3f} pixels")


def test_detr(serve):
    processor = transformers.AutoImageProcessor.from_pretrained(DETR)
    module = transformers.AutoModelForObjectDetection.from_pretrained(DETR)
    files = {name: photographs.small()[name] for name in ("coffee.jpg", "astronaut.webp")}
    files["large coffee.jpg"] = photographs.from_camera("coffee", (3001, 2103), 6)
    for name, result in results(serve(f"m={image_folders.folder(DETR)}"), files).items():
        image = opened(files[name])
        with torch.no_grad():
            outputs = module(**processor(image, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0.5, [image.size[::-1]])
        expected = [
            {"label": module.config.id2label[label], "score": score, "box": box}
            for label, score, box in zip(
                *(found[key].tolist() for key in ("labels", "scores", "boxes"))
            )
        ]
        assert expected
        assert_same_boxes(result["boxes"], expected, 0.5, name)


def ask_yolo(serve, *recipe):
    folder = image_folders.yolo(*recipe)
    expected = json.loads((folder / "expected.json").read_text())
    files = {name: (folder / name).read_bytes() for name in expected}
    return results(serve(folder / "model.onnx"), files), expected


@pytest.mark.parametrize("recipe", ["yolov8n", "yolo11n dynamic", "yolov10n", "yolov8n nms"])
def test_yolo(serve, recipe):
    got, expected = ask_yolo(serve, *recipe.split())
    assert sum(map(len, expected.values())) >= 50
    for name, result in got.items():
        # For a free size, Ultralytics works the scale out again from the rounded shorter side, and
        # takes this picture's 640 columns for 639. The same slip is put into our boxes.
        if (recipe, name) == ("yolo11n dynamic", "large.jpg"):
            for box in (found["box"] for found in result["boxes"]):
                box[0::2] = [min(x * 640 / 639, 3001) for x in box[0::2]]
        assert_same_boxes(result["boxes"], expected[name], 0.25, name, 0.1)


def test_yolo_classifier(serve):
    got, expected = ask_yolo(serve, "yolo11n-cls")
    for name, result in got.items():
        assert result["labels"][0] == expected[name] | {
            "score": pytest.approx(expected[name]["score"], rel=0.02)
        }


def test_yolo_segmenter_is_named(serve):
    with pytest.raises(ApiError, match="segment models are not supported"):
        ask_yolo(serve, "yolov8n-seg")


FAMILIES = """ViT DeiT Beit Blip Siglip EfficientNet ConvNext CLIP ChineseCLIP Bit MobileNetV1
    MobileNetV2 MobileViT Detr ConditionalDetr DeformableDetr Yolos RTDetr"""
PROCESSORS = [(family, {}) for family in FAMILIES.split()] + [
    ("ConvNext", {"size": {"shortest_edge": 224}}),
    ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "resample": 0}),
    (
        "Detr",
        {"size": {"max_height": 200, "max_width": 300}, "pad_size": {"height": 200, "width": 300}},
    ),
]


@pytest.mark.parametrize(("family", "options"), PROCESSORS)
def test_each_processor_gives_the_same_numbers(serve, tmp_path, family, options):
    processor = getattr(transformers, f"{family}ImageProcessorPil")(**options)
    model = save_folder(tmp_path / "m", mirror())
    processor.save_pretrained(tmp_path / "m")
    server = serve(model)
    for size in [(333, 500), (641, 427), (700, 199), (97, 97)]:
        image = picture(*size)
        expected = processor(image, return_tensors="np")["pixel_values"]
        np.testing.assert_allclose(seen(server, saved(image)), expected, atol=1e-5)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("shape", [(3, 224, 224), (3, 160, 256)])
def test_each_of_timms_crops_gives_the_same_numbers(serve, tmp_path, mode, shape):
    config = {"input_size": shape, "crop_mode": mode, "crop_pct": 0.9, "interpolation": "bicubic"}
    config |= {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}
    server = serve(save_folder(tmp_path / "m", mirror(), config={"pretrained_cfg": config}))
    for size in [(333, 500), (641, 427), (700, 199), (97, 97)]:
        image = picture(*size)
        expected = timm.data.create_transform(**config)(image)
        np.testing.assert_allclose(seen(server, saved(image))[0], expected, atol=1e-5)
