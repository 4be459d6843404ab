"""Rows are explained by their own columns: exactly for trees, and along a line for other models."""

import copy
import math
from fractions import Fraction

import numpy as np
import pytest

from support import ApiError, Graph, Server, decode
from support.oracles import OnnxRuntime
from support.random_forests import forest_case
from support.shapley import assert_exact, attributions_of, explain, field_of
from support.tables import column, save

ML = "ai.onnx.ml"
SEEDS, LONG = range(32), 150
PEOPLE = {"age": np.float32, "pay": np.float32, "town": object, "kids": np.int64, "pet": object}
TOWNS, WIDTH = ["Oslo", "Rome", "Lima"], 10
WEIGHTS = np.float32(np.random.default_rng(1).normal(size=(3, WIDTH)))
SVM = {
    "kernel_type": "RBF",
    "kernel_params": [0.1, 0.0, 0.0],
    "vectors_per_class": [2, 1],
    "support_vectors": WEIGHTS.ravel().tolist(),
    "coefficients": [1.0, 0.5, -1.5],
    "rho": [0.1],
}


def listed(nodes, prefix="target_"):
    """A node is (tree, feature, threshold, left, right), or (tree, weight) for a leaf."""
    first = {}
    ids = [i - first.setdefault(node[0], i) for i, node in enumerate(nodes)]
    branches = [node if len(node) > 2 else (node[0], 0, 0, 0, 0) for node in nodes]
    trees, features, thresholds, left, right = map(list, zip(*branches))
    leaves = [i for i, node in enumerate(nodes) if len(node) == 2]
    return {
        "domain": ML,
        "nodes_treeids": trees,
        "nodes_nodeids": ids,
        "nodes_featureids": features,
        "nodes_values": [float(threshold) for threshold in thresholds],
        "nodes_modes": ["LEAF" if len(node) == 2 else "BRANCH_LEQ" for node in nodes],
        "nodes_truenodeids": left,
        "nodes_falsenodeids": right,
        prefix + "treeids": [trees[i] for i in leaves],
        prefix + "nodeids": [ids[i] for i in leaves],
        prefix + "ids": [0] * len(leaves),
        prefix + "weights": [float(nodes[i][1]) for i in leaves],
    } | ({"n_targets": 1} if prefix == "target_" else {})


def full_trees(seed, width, low=-1.0):
    rng, nodes = np.random.default_rng(seed), []
    for tree in range(6):
        nodes += [
            (tree, int(rng.integers(width)), rng.random(), 2 * i + 1, 2 * i + 2) for i in range(15)
        ]
        nodes += [(tree, rng.uniform(low, 1) / 6) for _ in range(16)]
    return nodes


def encoded(g):
    """What a ColumnTransformer makes of PEOPLE: WIDTH features, and those of `age` lie apart."""
    age, pay, town, kids, pet = (column(g, name, dtype) for name, dtype in PEOPLE.items())
    numbers = g.Concat(age, pay, axis=1)
    filled = g.Imputer(
        numbers, imputed_value_floats=[40.0, 3], replaced_value_float=math.nan, domain=ML
    )
    scaled = g.Scaler(filled, offset=[30.0, 2], scale=[0.05, 0.5], domain=ML)
    gaps = g.Cast(g.Split(g.IsNaN(numbers), axis=1, num_outputs=2, outputs=2)[0], to=1)
    words = g.Concat(pet, town, axis=1)
    towns = g.OneHotEncoder(g.Gather(words, [1], axis=1), cats_strings=TOWNS, zeros=0, domain=ML)
    ids = g.LabelEncoder(words, keys_strings=["cat", "dog"], values_int64s=[0, 1], domain=ML)
    ranks = g.Add(g.Gather([0.5, 1, 0], ids), g.Mul(0.0, g.Cast(kids, to=1)))
    counts = g.OneHotEncoder(kids, cats_int64s=[0, 1, 2], domain=ML)
    pets = g.ArrayFeatureExtractor(ranks, [0], domain=ML)
    parts = scaled, g.Reshape(towns, [-1, 3]), gaps, g.Flatten(counts), pets
    return g.Concat(*parts, axis=1)


def people(seed, count):
    rng = np.random.default_rng(seed)
    ages, pays = [20, 35, 38, 44, 61, math.nan], [1, 2.5, 3.25, 5, math.nan]
    choices = ages, pays, TOWNS, [0, 1, 2, 5], ["cat", "dog", "eel"]
    return np.array(
        [[one[rng.integers(len(one))] for one in choices] for _ in range(count)], object
    )


def pipeline(head):
    g = Graph()
    outputs = head(g, encoded(g))
    return g.build(*outputs) if isinstance(outputs, list) else g.build(outputs)


def regressor(g, x, seed=0, width=WIDTH, **attributes):
    return g.TreeEnsembleRegressor(x, **listed(full_trees(seed, width)), **attributes)


def classifier(op, labels="ab", **attributes):
    options = {"domain": ML, "classlabels_strings": list(labels), **attributes}
    return lambda g, x: g.node(op, x, outputs=["label", "probabilities"], **options)


def voting(g, x):
    """Two forests, one of them on some features, and a linear model."""
    linear = g.LinearRegressor(x, coefficients=WEIGHTS[0].tolist(), intercepts=[2.0], domain=ML)
    second = regressor(g, g.Gather(x, [9, 5, 0, 3], axis=1), 1, 4, aggregate_function="AVERAGE")
    all_three = g.Concat(regressor(g, x), g.Div(second, 0.25), g.Neg(linear), axis=1)
    return g.Sub(
        g.ReduceMean(g.Mul([1.0, 2, 3], all_three), [1]), g.MatMul(all_three, WEIGHTS[:, :1])
    )


def two_towers(g, x):
    """The columns meet in two places, with no one value before both."""
    left, right = g.Slice(x, [0], [4], [1]), g.Slice(x, [4], [WIDTH], [1])
    return g.Add(g.MatMul(left, WEIGHTS[0, :4, None]), g.MatMul(right, WEIGHTS[0, 4:, None]))


def beside_a_mixture(g, x, width):
    mixed = g.Normalizer(x, norm="L2", domain=ML, name="norm")
    return regressor(g, g.Concat(x, mixed, axis=1), width=width)


HEADS = {
    "features": lambda g, x: x,
    "regressor": regressor,
    "exponent": lambda g, x: g.Exp(regressor(g, x)),
    "poisson": lambda g, x: g.Mul(g.Exp(regressor(g, x)), [math.e]),
    "voting": voting,
    "outputs": lambda g, x: g.Concat(regressor(g, x), regressor(g, x, 1), axis=1),
    "boosted": classifier(
        "TreeEnsembleClassifier",
        post_transform="LOGISTIC",
        **listed(full_trees(0, WIDTH), "class_"),
    ),
    "forest": classifier("TreeEnsembleClassifier", **listed(full_trees(2, WIDTH, 0), "class_")),
    "unread": lambda g, x: beside_a_mixture(g, x, WIDTH),
    "mixed": lambda g, x: beside_a_mixture(g, x, 2 * WIDTH),
    "product": lambda g, x: g.Mul(regressor(g, x), regressor(g, x, 1), name="both"),
    "logistic": classifier(
        "LinearClassifier",
        "abc",
        coefficients=WEIGHTS.ravel().tolist(),
        intercepts=[1.0, 2, 3],
        post_transform="SOFTMAX",
    ),
    "towers": two_towers,
    "svm": classifier("SVMClassifier", **SVM),
    "platt": classifier("SVMClassifier", prob_a=[-2.0], prob_b=[0.5], **SVM),
}
PIPELINES = {name: pipeline(head) for name, head in HEADS.items()}


def on_matrix(width, head, rows="rows"):
    g = Graph()
    return g.build(head(g, g.input(np.zeros((1, width), np.float32), "x", [rows, width])))


def trees_on_matrix(width, nodes):
    return on_matrix(width, lambda g, x: g.TreeEnsembleRegressor(x, **listed(nodes)))


def chain(tests):
    """A row leaves at the first test that holds. Leaf i is worth i % 7, and the last 100."""
    nodes = []
    for i, test in enumerate(tests):
        nodes += [(0, *test, 2 * i + 1, 2 * i + 2), (0, i % 7)]
    return [*nodes, (0, 100)]


def network(g, x):
    """One probability, from which it makes the other, as an MLPClassifier's is exported."""
    hidden = g.Tanh(g.MatMul(g.Sub(x, [1.0, 2, 3]), WEIGHTS / 4))
    p = g.Sigmoid(g.MatMul(hidden, WEIGHTS[:1].T, outputs="logit"))
    return g.Concat(g.Sub(1.0, p), p, axis=1, outputs="probabilities")


def linear(g, x):
    """It has no task, as PyTorch's networks that end in log_softmax have none."""
    logits = g.Add(g.MatMul(x, g.const(WEIGHTS, "w")), g.const(WEIGHTS[0], "b"), outputs="inner")
    return g.Identity(g.LogSoftmax(logits), outputs="y")


MATRICES = {
    "linear": on_matrix(3, linear),
    "long": trees_on_matrix(LONG, chain((i, 0.5) for i in range(LONG))),
    "deep": trees_on_matrix(3, chain((i % 3, i) for i in range(3000))),
    "ladder": trees_on_matrix(40, [*((0, i, 0.5, i + 1, i + 1) for i in range(40)), (0, 1)]),
    "network": on_matrix(3, network),
    "fixed": on_matrix(3, network, rows=2),
}


def with_any_batch(case):
    case = copy.deepcopy(case)
    for port in [*case.model.graph.input, *case.model.graph.output]:
        for dim in port.type.tensor_type.shape.dim[:1]:
            dim.dim_param = "rows"
    return case


FORESTS = {seed: forest_case(np.random.default_rng(seed))[0] for seed in SEEDS}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("explained")


@pytest.fixture(scope="module")
def server(root):
    forests = {f"f{s}": with_any_batch(case) if s % 4 else case for s, case in FORESTS.items()}
    models = [save(root, *item) for item in (PIPELINES | MATRICES | forests).items()]
    with Server(*models, "--threads", 3) as running:
        yield running


@pytest.fixture(scope="module")
def plain(root):
    models = [save(root / "plain", name, PIPELINES[name]) for name in ("forest", "mixed")]
    with Server(*models, "--threads", 1, "--disable", "graph") as running:
        yield running


def oracle(case):
    """From a matrix of rows to the last output, in ONNX Runtime."""
    session = OnnxRuntime(case.model.SerializeToString())
    if len(case.inputs) == 1:
        [(name, sample)] = case.inputs.items()
        return lambda x: session.run({name: x.astype(sample.dtype)})[-1]
    return lambda x: session.run(
        {name: x[:, [i]].astype(dtype) for i, (name, dtype) in enumerate(PEOPLE.items())}
    )[-1]


def refusal(server, model, rows, background=None, **fields):
    with pytest.raises(ApiError) as caught:
        explain(server, rows, background, model=model, **fields)
    return caught.value


@pytest.mark.parametrize("seed", SEEDS)
def test_random_forests_against_all_coalitions(server, seed):
    case, rng = with_any_batch(FORESTS[seed]), np.random.default_rng(seed)
    [x] = case.inputs.values()
    x = rng.choice(x.ravel(), (3 + rng.choice([1, 7, 64, 70]), x.shape[1]))
    rows, background = x[:3], x[3:]
    attributes = {attribute.name: attribute for attribute in case.model.graph.node[0].attribute}
    aggregate = attributes.get("aggregate_function")
    if aggregate and (aggregate.i > 1 or aggregate.s in (b"MIN", b"MAX")):
        error = refusal(server, f"f{seed}", rows, background)
        assert "takes the least or the greatest" in error.message
        return
    best = oracle(case)(rows).max(axis=1)
    if "post_transform" in attributes:
        attributes["post_transform"].s = b"NONE"
    reply = explain(server, rows, background, model=f"f{seed}")
    np.testing.assert_allclose(field_of(reply, "score"), best, atol=1e-5)
    assert_exact(reply, oracle(case), rows, background)
    reply = explain(server, rows, background, model=f"f{seed}", target=0)
    assert {result.get("target", 0) for result in reply["results"]} == {0}
    assert_exact(reply, oracle(case), rows, background)


def both_signs(predict):
    return lambda x: predict(x) * [-1, 1]


@pytest.mark.parametrize(
    ("model", "like", "read"),
    [
        ("regressor", "regressor", None),
        ("voting", "voting", None),
        ("forest", "forest", None),
        ("exponent", "regressor", None),
        ("poisson", "regressor", lambda predict: lambda x: predict(x) + 1),
        ("unread", "regressor", None),
        ("boosted", "regressor", both_signs),
    ],
)
def test_the_features_of_a_column_move_together(server, model, like, read):
    rows, background, predict = people(0, 8), people(1, 20), oracle(PIPELINES[like])
    for target in (
        [{}, {"target": "a"}, {"target": "b"}] if model in ("forest", "boosted") else [{}]
    ):
        reply = explain(server, rows, background, model=model, **target)
        assert [feature["name"] for feature in reply["results"][0]["features"]] == list(PEOPLE)
        assert_exact(reply, read(predict) if read else predict, rows, background)


def test_a_regressor_of_several_outputs(server):
    rows, background, predict = people(0, 8), people(1, 5), oracle(PIPELINES["outputs"])
    reply = explain(server, rows, background, model="outputs")
    assert field_of(reply, "target").tolist() == predict(rows).argmax(axis=1).tolist()
    assert "label" not in reply["results"][0]
    assert_exact(reply, predict, rows, background)


def test_a_path_through_many_columns(server):
    expected = [Fraction(0)] * LONG
    for i in range(1, LONG):
        expected[i] -= Fraction(i % 7, i + 1)
        for before in range(i):
            expected[before] += Fraction(i % 7, i * (i + 1))
    reply = explain(server, [[1] * LONG], [[0] * LONG], model="long")
    np.testing.assert_allclose(attributions_of(reply)[0], np.float64(expected) + 100 / LONG, 1e-10)


def test_a_very_deep_tree(server):
    x = np.random.default_rng(0).uniform(2000, 3300, (12, 3)).astype(np.float32)
    reply = explain(server, x[:4], x[4:], model="deep")
    assert_exact(reply, oracle(MATRICES["deep"]), x[:4], x[4:], 1e-10)


def test_bits_depend_neither_on_threads_nor_on_other_rows(server, plain):
    rows, background = people(2, 400), people(3, 70)
    together = explain(server, rows, background, model="forest")["results"]
    assert explain(plain, rows, background, model="forest")["results"] == together
    for place in (0, 63, 64, 399):
        [result] = explain(server, rows[[place]], background, model="forest")["results"]
        assert result == together[place]


def by_column(features):
    owners = [0, 1, 2, 2, 2, 0, 3, 3, 3, 4]
    return features @ np.eye(len(PEOPLE))[owners]


@pytest.mark.parametrize(
    ("model", "method"), [("logistic", "integrated"), ("logistic", "shap"), ("towers", None)]
)
def test_a_linear_model_through_its_encoders(server, model, method):
    rows, background, encode = people(0, 300), people(1, 20), oracle(PIPELINES["features"])
    reply = explain(server, rows, background, model=model, method=method)
    assert reply["method"] == (method or "integrated")
    targets, intercepts = np.zeros(len(rows), int), 0
    if model == "logistic":
        targets = oracle(PIPELINES[model])(rows).argmax(axis=1)
        intercepts = targets + 1
        assert field_of(reply, "label").tolist() == ["abc"[target] for target in targets]
    mean = encode(background).mean(axis=0)
    expected = by_column((encode(rows) - mean) * WEIGHTS[targets])
    np.testing.assert_allclose(attributions_of(reply), expected, atol=1e-5)
    base_values = WEIGHTS[targets] @ mean + intercepts
    np.testing.assert_allclose(field_of(reply, "base_value"), base_values, atol=1e-5)


def test_without_a_background_numbers_are_zero_and_strings_of_no_category(server):
    rows, encode = people(0, 5), oracle(PIPELINES["features"])
    zeros = np.float32([-1.5, -1, 0, 0, 0, 0, 1, 0, 0, 0])
    reply = explain(server, rows, model="logistic", target="b")
    expected = by_column((encode(rows) - zeros) * WEIGHTS[1])
    np.testing.assert_allclose(attributions_of(reply), expected, atol=1e-5)


@pytest.mark.parametrize("model", ["svm", "platt"])
def test_a_support_vector_machine(server, model):
    rows, background = people(0, 5), people(1, 20)
    decisions = oracle(PIPELINES["svm"])(rows)[:, 1]  # Above 0 for the first class.
    reply = explain(server, rows, background, model=model, target="a")
    totals = field_of(reply, "base_value") + attributions_of(reply).sum(axis=1)
    np.testing.assert_allclose(
        totals, decisions if model == "svm" else 2 * decisions - 0.5, atol=1e-3
    )


@pytest.mark.parametrize("model", ["network", "fixed"])
def test_a_network_is_integrated_from_the_mean(server, model):
    rows, steps = np.random.default_rng(0).normal(2, 3, (5, 3)).astype(np.float32), 3
    background, mean = [[1, 2, None], [3, 0, 4]], np.array([2, 1, 4])

    def hidden(x):
        return np.tanh((x - [1, 2, 3]) @ WEIGHTS / 4)

    points = mean + (np.arange(steps) + 0.5)[:, None, None] / steps * (rows - mean)
    slopes = ((1 - hidden(points) ** 2) * WEIGHTS[0]) @ WEIGHTS.T / 4
    expected, logits = slopes.mean(axis=0) * (rows - mean), hidden(rows) @ WEIGHTS[0]
    deltas = expected.sum(axis=1) - (logits - hidden(mean) @ WEIGHTS[0])
    for fields, signs in [({}, np.sign(logits)), ({"value": "logit"}, np.ones(5))]:
        reply = explain(server, rows, background, model=model, steps=steps, **fields)
        np.testing.assert_allclose(attributions_of(reply), expected * signs[:, None], atol=1e-5)
        np.testing.assert_allclose(field_of(reply, "convergence_delta"), deltas * signs, atol=1e-5)


def test_the_logits_of_a_model_with_no_task(server):
    x = np.float32([[1, 2, -3]])
    expected = x * WEIGHTS[:, 4]
    reply = explain(server, x, model="linear", target=4)
    np.testing.assert_allclose(attributions_of(reply), expected, atol=1e-5)
    reply = explain(server, None, model="linear", target=4, inputs={"x": x})
    np.testing.assert_allclose(
        decode(reply["results"][0]["attributions"]["x"]), expected, atol=1e-5
    )


@pytest.mark.parametrize("own", [{"weights": ["w", "b"]}, {"lora": {"match": "w", "rank": 1}}])
def test_shapley_values_of_a_session_s_own_weights(server, own):
    rows, background = np.float32([[1, 2, -3]]), np.float32([[0, 1, 0], [2, 2, 1]])
    asked = {"model": "linear", "session": server.post("/sessions")["session"]}
    body = {
        "model": "linear",
        "inputs": {"x": rows},
        "optimizer": {"name": "sgd", "lr": 0.01},
    } | own
    loss = {"cross_entropy": "inner", "labels": [int(np.argmin(rows @ WEIGHTS))]}
    server.post(f"/sessions/{asked['session']}/train", body | {"loss": loss})

    def predict(x):
        return server.infer({"x": x}, outputs=["inner"], **asked)["inner"]

    assert np.abs(predict(rows) - rows @ WEIGHTS - WEIGHTS[0]).max() > 0.1
    reply = explain(server, rows, background, method="shap", **asked)
    assert_exact(reply, predict, rows, background)


def test_a_wide_concatenation_of_scores_loads_in_little_memory(serve, tmp_path):
    def head(g, x):
        for _ in range(2):
            x = g.LpNormalization(g.Slice(g.Concat(*[x] * 6000, axis=1), [0], [2], [1]))
        return g.Identity(x, outputs="probabilities")

    assert serve(save(tmp_path, "wide", on_matrix(2, head))).status("VmHWM") < 250_000


ONE = people(0, 1).tolist()
PARIS = [*ONE, [30, 2, "Paris", 0, "cat"]]


@pytest.mark.parametrize(
    ("model", "rows", "background", "fields", "message"),
    [
        ("forest", ONE, None, {}, "'background' is missing"),
        ("forest", PARIS, ONE, {}, "rows[1]: "),
        ("forest", ONE, PARIS, {}, "background: rows[1]: "),
        ("forest", ONE, ONE, {"method": "integrated"}, "trees have no gradient"),
        ("forest", ONE, ONE, {"method": "saliency"}, "'shap' or 'integrated'"),
        ("forest", ONE, ONE, {"target": 2}, "target is 2"),
        ("forest", ONE, ONE, {"value": "label"}, "expected floats"),
        ("regressor", ONE, ONE, {"target": 1}, "target is 1"),
        ("boosted", ONE, ONE, {"value": "probabilities"}, "does not make one"),
        ("mixed", ONE, ONE, {}, "Normalizer in node 'norm' mixes columns"),
        ("product", ONE, ONE, {}, "Mul in node 'both' does not make one"),
        ("network", [[1, 2, 3]], [[0, 0, 0]], {"method": "shap"}, "Tanh"),
        ("network", [[1, 2, 3]], None, {"value": "x"}, "'x' has 3 numbers for a row"),
        ("network", [[1, 2, 3], [1, None, 3]], None, {}, "rows[1]: the model answers NaN"),
        ("ladder", [[1] * 40], [[0] * 40], {}, "share so many branches"),
    ],
)
def test_refusals(server, model, rows, background, fields, message):
    error = refusal(server, model, rows, background, **fields)
    assert error.status == (413 if model == "ladder" else 400)
    assert message in error.message


def test_a_hidden_graph_is_not_named(plain):
    assert refusal(plain, "mixed", ONE, ONE).message.startswith("a step of the model mixes")
