"""A classical classifier's results have its own labels, and its scores as they are."""

import numpy as np
import pytest

from support import Graph, Server
from support.tables import column, post_table, save

ML = "ai.onnx.ml"
OUTPUTS = ["label", "probabilities"]
WORDS = ["no", 'so "so"', "sí"]


def linear(post, zipped=False, **labels):
    g = Graph()
    label, scores = g.LinearClassifier(
        column(g, "x", np.float32),
        coefficients=[-1.0, 0, 2],
        intercepts=[0.0] * 3,
        post_transform=post,
        outputs=OUTPUTS,
        domain=ML,
        **labels,
    )
    return g.build(label, g.ZipMap(scores, domain=ML, **labels) if zipped else scores)


def one_margin():
    """As skl2onnx writes a LinearSVC of two classes."""
    g = Graph()
    label, both = g.LinearClassifier(
        column(g, "x", np.float32),
        coefficients=[-2.0, 2],
        intercepts=[0.0] * 2,
        classlabels_ints=[4, 9],
        outputs=["label", "both"],
        domain=ML,
    )
    return g.build(label, g.ArrayFeatureExtractor(both, [1], outputs="probabilities", domain=ML))


def support_vectors(classes):
    g = Graph()
    outputs = g.SVMClassifier(
        column(g, "x", np.float32),
        support_vectors=[-1.0, 1, 2][:classes],
        vectors_per_class=[1] * classes,
        coefficients=[1.0, -1, 1][:classes] * (classes - 1),
        rho=[0.0] * (classes * (classes - 1) // 2),
        classlabels_ints=list(range(classes)),
        outputs=OUTPUTS,
        domain=ML,
    )
    return g.build(*outputs)


def regressor():
    g = Graph()
    x = column(g, "x", np.float32)
    return g.build(g.LinearRegressor(x, coefficients=[3.0], outputs="variable", domain=ML))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("classical")
    models = [
        save(root, "zipped", linear("SOFTMAX", True, classlabels_strings=WORDS)),
        save(root, "plain", linear("SOFTMAX", classlabels_strings=WORDS)),
        save(root, "raw", linear("NONE", classlabels_ints=[5, -1, 30])),
        save(root, "renamed", linear("NONE", classlabels_ints=[0, 1, 2]), labels=list("abc")),
        save(root, "margin", one_margin()),
        save(root, "two", support_vectors(2)),
        save(root, "pairs", support_vectors(3)),
        save(root, "regressor", regressor()),
    ]
    with Server(*models) as running:
        yield running


SOFTMAX = dict(zip(WORDS[::-1], np.exp([2, 0, -1]) / np.exp([2, 0, -1]).sum()))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("zipped", SOFTMAX),
        ("plain", SOFTMAX),
        ("raw", {"30": 2, "-1": 0, "5": -1}),
        ("renamed", {"c": 2, "b": 0, "a": -1}),
        ("margin", {"9": 2, "4": -2}),
        ("two", {"1": 2, "0": -2}),
    ],
)
def test_labels_and_scores(server, model, expected):
    (result,) = post_table(server, model, [[1]])["results"]
    assert [entry["label"] for entry in result["labels"]] == list(expected)
    assert [entry["score"] for entry in result["labels"]] == pytest.approx(list(expected.values()))


@pytest.mark.parametrize("model", ["plain", "raw", "margin", "two"])
def test_the_best_label_is_the_models_own_in_every_run(server, model):
    rows = np.random.default_rng(0).normal(size=(2500, 1)).tolist()
    reply = post_table(server, model, rows, top_k=1, outputs=["label"])
    best = [entry["label"] for result in reply["results"] for entry in result["labels"]]
    assert best == [str(label) for label in reply["outputs"]["label"]["data"]]
    assert len(set(best)) == 2


def test_scores_that_are_not_finite_stay_json(server):
    (result,) = post_table(server, "margin", [[None]])["results"]
    assert [entry["score"] for entry in result["labels"]] == ["NaN", "NaN"]


def test_other_models_answer_with_outputs(server):
    assert "results" not in post_table(server, "pairs", [[1]])
    reply = post_table(server, "regressor", "x\n1\n2\n")
    assert np.ravel(reply["outputs"]["variable"]["data"]).tolist() == [3, 6]
