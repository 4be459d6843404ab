"""`inferd run`."""

import json

import numpy as np
import pytest

from support import ROOT, Graph, run_inferd, text_models
from support.pictures import save_folder
from support.served_tasks import (
    LONG,
    TEXTS,
    assert_close,
    colour_classifier,
    colour_scores,
    logits,
    picture,
)
from support.text_models import softmax, write_files

DIGITS = ROOT / "examples" / "digits"


def run(*args):
    done = run_inferd("run", *args)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_labels_for_people(tmp_path):
    folder = text_models.classifier(tmp_path)
    lines = run(folder, "--text", TEXTS[0], "--text", TEXTS[1], "--top-k", 2).splitlines()
    assert lines[::3] == TEXTS[:2]
    for at, scores in zip((1, 4), softmax(logits(folder, TEXTS[:2]))):
        values, labels = zip(*map(str.split, lines[at : at + 2]))
        best = np.argsort(-scores)[:2]
        assert list(labels) == [("bad", "so-so", "good")[i] for i in best]
        np.testing.assert_allclose(list(map(float, values)), scores[best], atol=1e-4)
    assert "only 32 tokens" in run(folder, "--text", LONG)


@pytest.mark.parametrize("make", [text_models.embedder, text_models.classifier, text_models.tagger])
def test_json_is_the_reply_of_infer(serve, tmp_path, make):
    folder = make(tmp_path / "some-model")
    server = serve(folder)
    body = {"text": TEXTS, "top_k": 1, "outputs": ["last_hidden_state"], "encoding": "b64"}
    write_files(tmp_path, {"body.json": body})
    printed = run(folder, tmp_path / "body.json", "--text", TEXTS[0], "--json").splitlines()
    expected = [server.post("/infer", {"text": TEXTS[0]}), server.post("/infer", body)]
    assert list(map(json.loads, printed)) == expected


def test_tensors():
    source, body = f"d={DIGITS / 'digits.onnx'}", DIGITS / "request.json"
    reply = json.loads(run(source, body, "--json", "--opt-level", 0, "--threads", 1))
    assert (reply["model"], np.argmax(reply["outputs"]["logits"]["data"])) == ("d", 7)
    heading, line = run(source, body).splitlines()
    name, data = line.split(" = ")
    assert (heading, name.split()[0], np.argmax(json.loads(data))) == (str(body), "logits", 7)


def test_images(tmp_path):
    folder = colour_classifier(tmp_path / "colours")
    write_files(tmp_path, {"a.png": picture((0, 200, 0)), "no-extension": picture((9, 9, 99))})
    files = [tmp_path / "a.png", tmp_path / "no-extension"]
    lines = run(folder, *files, "--top-k", 1).splitlines()
    assert [line.split()[-1] for line in lines] == [str(files[0]), "green", str(files[1]), "blue"]
    results = json.loads(run(folder, *files, "--json"))["results"]
    assert_close(results[1]["labels"][0]["score"], colour_scores((9, 9, 99))[2])
    files[1].write_bytes(picture((9, 9, 99))[:30])
    done = run_inferd("run", folder, *files)
    assert (done.returncode, "green" in done.stdout) == (1, True)
    assert "no-extension" in done.stderr


def test_entities(tmp_path):
    args = text_models.tagger(tmp_path), "--text", TEXTS[2]
    entities = json.loads(run(*args, "--json"))["results"][0]["entities"]
    assert entities
    assert run(*args).splitlines()[1:] == [
        "  {score:.4f}  {label}  {start}-{end}  {text}".format(**entity) for entity in entities
    ]


def test_boxes(tmp_path):
    anchors = np.zeros((1, 5, 20), np.float32)
    anchors[0, :, :2] = np.transpose([[20, 30, 20, 10, 0.9], [21, 30, 20, 10, 0.4]])
    g = Graph()
    zero = g.Mul(g.ReduceMax(g.input(np.float32([0]), "images", (1, 3, 60, 60)), keepdims=0), 0.0)
    metadata = {"task": "detect", "names": {0: "cat"}, "imgsz": [60, 60]}
    folder = save_folder(tmp_path / "yolo", g.build(g.Add(zero, anchors)), metadata)
    file = write_files(tmp_path, {"a.png": picture((0, 0, 0))}) / "a.png"
    assert run(folder, file).splitlines()[1:] == ["  0.9000  cat  (1, 2) to (3, 3)"]
    assert len(run(folder, file, "--iou", 0.95).splitlines()[1:]) == 2
    assert run(folder, file, "--threshold", 0.95).splitlines()[1:] == ["  nothing found"]


def test_a_table(tmp_path):
    g = Graph()
    a, b = (g.input(np.zeros((1, 1), np.float32), name, ("rows", 1)) for name in "ab")
    model = g.build(g.Sub(a, b, outputs="gap"), g.Add(a, b, outputs="sum")).save(
        tmp_path / "m.onnx"
    )
    (tmp_path / "rows.csv").write_text("\ufeffb;a\r\n1,5;4\r\n2;10\r\n")
    reply = json.loads(run(model, tmp_path / "rows.csv", "--json"))
    assert reply["outputs"]["gap"]["data"] == [2.5, 8]
    lines = run(model, tmp_path / "rows.csv").splitlines()
    assert "line 3" in lines[3]
    assert [json.loads(line.split(" = ")[1]) for line in lines[4:]] == [[8], [12]]
    (tmp_path / "rows.csv").write_text("a,b,note\n1,2,x\n")
    assert '"note"' in run_inferd("run", model, tmp_path / "rows.csv").stderr


def test_what_is_printed_cannot_steer_a_terminal(tmp_path):
    nasty = "é\x1b[2J\x7f\x9b\n\u202e"
    folder = text_models.classifier(tmp_path / "m", [nasty, "b"])
    printed = run(folder, "--text", nasty)
    assert printed.count(r"é\u001b[2J\u007f\u009b\u000a\u202e") == 2
    assert [line.isprintable() for line in printed.split("\n")] == [True] * 4
    printed = run(folder, "--text", "a", "--json")
    assert printed[:-1].isprintable()
    assert nasty in [label["label"] for label in json.loads(printed)["results"][0]["labels"]]


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ([], 2, "usage: inferd run"),
        (["--text", "a", "--top-k", 0], 2, "--top-k: expected a whole number from 1"),
        (["--text", "a", "--threshold", 2], 2, "--threshold: expected a number from 0 to 1"),
        (["a good film"], 1, "a text goes after --text"),
        (["é\x1b[2J\x9b"], 1, "there is no file 'é?[2J??'"),
        (["--text", "a", "--prompt-name", "q"], 1, "no prompt named 'q'"),
        (["typo.json"], 1, "typo.json: the body: unknown key 'txt'"),
        (["cat.png"], 1, "does not take images"),
        (["rows.csv"], 1, "rows.csv: "),
    ],
)
def test_mistakes(tmp_path, monkeypatch, args, status, words):
    monkeypatch.chdir(tmp_path)
    files = {"typo.json": {"txt": "a"}, "cat.png": picture((0, 0, 0)), "rows.csv": "a\n1\n"}
    write_files(tmp_path, files)
    done = run_inferd("run", text_models.classifier(tmp_path / "m"), *args)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


def test_a_source_that_is_no_model(tmp_path):
    for source, words in ((tmp_path, "has no model.onnx"), ("m.onnx", "m.onnx: No such file")):
        done = run_inferd("run", source, "--text", "a")
        assert (done.returncode, words in done.stderr) == (1, True)
