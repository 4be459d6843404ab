"""Boxes, from models whose answers are constants."""

import numpy as np
import pytest

from support import ApiError, Graph
from support.pictures import picture, save_folder, saved, seen, send

NAMES = {0: "cat", 1: 'dog\'s "bowl"', 2: "caf\xe9\xa0"}
YOLO = {"task": "detect", "names": NAMES, "imgsz": [64, 64], "stride": 32}
WIDE = saved(picture(128, 64))  # on YOLO's canvas at half size, from row 16
DETR = {"image_processor_type": "DetrImageProcessor", "size": 32, "image_mean": 0, "image_std": 1}


def answering(shape=(1, 3, 64, 64), mask=False, **outputs):
    g = Graph()
    pixels = g.Identity(g.input(np.float32([0]), "images", shape), outputs="pixels")
    if mask:
        g.input(np.int64([0]), "pixel_mask", [1, "h", "w"])
    zero = g.Mul(g.ReduceMax(pixels, keepdims=0), 0.0)
    return g.build(*(g.Add(zero, np.float32([v]), outputs=name) for name, v in outputs.items()))


def found(server, file=WIDE, **fields):
    (result,) = send(server, file, **fields)["results"]
    return [
        (b["label"], round(b["score"], 3), np.round(b["box"], 2).tolist()) for b in result["boxes"]
    ]


def anchors(*rows):
    return np.pad(np.float32(rows), ((0, 20 - len(rows)), (0, 0))).T


def test_yolo_drops_overlaps_within_a_class(serve, tmp_path):
    output = anchors(
        [21, 30, 20, 10, 0.8, 0.1, 0],  # overlaps the next by 0.9
        [20, 30, 20, 10, 0.9, 0.3, 0],
        [20, 30, 20, 10, 0.1, 0.7, 0],
        [60, 18, 20, 10, 0, 0, 0.3],  # juts out of the picture
        [40, 40, 4, 4, 0.2, 0, 0],
    )
    server = serve(save_folder(tmp_path / "yolo", answering(output0=output), YOLO))
    cat, bowl = ("cat", 0.9, [20, 18, 60, 38]), (NAMES[1], 0.7, [20, 18, 60, 38])
    assert found(server) == [cat, bowl, (NAMES[2], 0.3, [100, 0, 128, 14])]
    assert found(server, threshold=0.5, iou=0.95) == [cat, ("cat", 0.8, [22, 18, 62, 38]), bowl]
    assert found(server, threshold=0.95) == []
    assert found(server, saved(picture(64, 128), orientation=6)) == found(server)


def test_yolo_without_overlaps_of_its_own(serve, tmp_path):
    rows = [[10, 25, 30, 35, 0.5, 0], [10, 25, 30, 35, 0.75, 0], [0, 0, 9, 9, 0.1, 1]] + [
        [0] * 6
    ] * 297
    server = serve(
        save_folder(tmp_path / "yolo", answering(output0=rows), YOLO | {"end2end": True})
    )
    assert found(server) == [("cat", score, [20, 18, 60, 38]) for score in (0.75, 0.5)]


@pytest.mark.parametrize(("shape", "padding"), [((1, 3, 64, 64), 24), ((1, 3, "h", "w"), 8)])
def test_yolos_letterbox(serve, tmp_path, shape, padding):
    """With no antialiasing, a quarter of the size is the mean of the middle four of 16 pixels."""
    server = serve(save_folder(tmp_path / "yolo", answering(shape, output0=anchors([0] * 7)), YOLO))
    image = picture(256, 64)
    middles = np.asarray(image).reshape(16, 4, 64, 4, 3)[:, 1:3, :, 1:3]
    expected = (middles.sum((1, 3)) + 2) // 4
    expected = np.pad(expected, ((padding, padding), (0, 0), (0, 0)), constant_values=114)
    got = seen(server, saved(image), name="pixels")[0].transpose(1, 2, 0)
    np.testing.assert_allclose(got * 255, expected, atol=1e-3)


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_other_yolo_tasks_are_named_and_serve_tensors(serve, tmp_path, task):
    case = answering(output0=anchors([1] * 9))
    server = serve(save_folder(tmp_path / "yolo", case, YOLO | {"task": task}))
    with pytest.raises(ApiError, match=f"400.*{task} models are not supported"):
        found(server)
    assert server.infer({"images": np.zeros((1, 3, 64, 64), np.float32)})["output0"].sum() == 9
    assert seen(server, WIDE, name="output0").sum() == 9


def test_an_older_yolo_is_not_misread(serve, tmp_path):
    server = serve(save_folder(tmp_path / "yolo", answering(output0=np.ones((252, 8))), YOLO))
    with pytest.raises(ApiError, match="400.*YOLOv8 and later"):
        found(server)


def test_ultralytics_classifier(serve, tmp_path):
    g = Graph()
    means = g.Flatten(g.GlobalAveragePool(g.input(np.float32([0]), "images", [1, 3, 64, 64])))
    case = g.build(g.Softmax(means, outputs="output0"))
    server = serve(save_folder(tmp_path / "yolo", case, YOLO | {"task": "classify"}))
    image = picture(128, 64)
    scores = np.exp(np.asarray(image)[:, 32:96].mean((0, 1)) / 255)
    got = {one["label"]: one["score"] for one in send(server, saved(image))["results"][0]["labels"]}
    assert got == pytest.approx(dict(zip(NAMES.values(), scores / scores.sum())), abs=1e-5)


QUERIES = {
    "logits": np.log([[1, 6, 3], [1, 1, 8], [18, 1, 1]]),
    "pred_boxes": [[0.5, 0.5, 0.5, 0.25], [0.1, 0.1, 0.1, 0.1], [0, 0.25, 0.25, 0.5]],
}


def detr_folder(tmp_path, architecture, labels, mask=False):
    config = {"architectures": [architecture], "id2label": dict(enumerate(labels))}
    case = answering((1, 3, "h", "w"), mask, **QUERIES)
    return save_folder(tmp_path / "detr", case, config=config, preprocessor_config=DETR)


@pytest.mark.parametrize("mask", [False, True])
def test_detr_leaves_out_its_last_class(serve, tmp_path, mask):
    server = serve(detr_folder(tmp_path, "DetrForObjectDetection", "ab", mask))
    first, second = ("a", 0.9, [-16, 0, 16, 32]), ("b", 0.6, [32, 24, 96, 40])
    assert found(server) == [first, second]
    assert found(server, threshold=0.7) == [first]


def test_later_detrs_score_each_class_alone(serve, tmp_path):
    server = serve(detr_folder(tmp_path, "RTDetrForObjectDetection", "abc"))
    assert [box[:2] for box in found(server)] == [("a", 0.947), ("c", 0.889), ("b", 0.857)]
