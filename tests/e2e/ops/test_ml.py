"""ai.onnx.ml: trees, linear models, SVMs and feature transformers."""

import numpy as np
import pytest

from support import Graph, node_case, randn
from support.oracles import OnnxRuntime
from support.plans import checked_kernels

ML = "ai.onnx.ml"
ORDERED = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT"]
SPLITS = [-1.0, -0.5, -0.0, 0.0, 1e-42, 0.25, 1.0, 2.0]


def ml_case(op, *operands, version=3, **attributes):
    return node_case(op, *operands, domain=ML, domains={ML: version}, **attributes)


def floats(*shape):
    return randn(*shape).ravel().tolist()


def forest(prefix, targets, modes=ORDERED, trees=13, signed=True):
    """Random trees of uneven depth over 5 features, in the older format."""
    rng = np.random.default_rng(trees)
    nodes, votes = [], []

    def grow(tree, first, depth):
        number = len(nodes) - first
        node = [tree, number, 0, 0.0, "LEAF", 0, 0, 0]
        nodes.append(node)
        if depth < 7 and rng.random() < 0.75:
            node[2:5] = int(rng.integers(5)), float(rng.choice(SPLITS)), str(rng.choice(modes))
            node[7] = int(rng.integers(2))
            node[6], node[5] = grow(tree, first, depth + 1), grow(tree, first, depth + 1)
        else:
            for target in rng.permutation(targets)[: 1 + rng.integers(len(targets))]:
                votes.append([tree, number, int(target), (rng.random() - signed / 2) / trees])
        return number

    for tree in range(trees):
        grow(tree, len(nodes), 0)
    return listed(nodes, votes, prefix)


def listed(nodes, votes, prefix):
    fields = "treeids nodeids featureids values modes truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in [*fields.split(), "missing_value_tracks_true"]]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, [*zip(*nodes), *zip(*votes)])))


def rows(count, dtype=np.float32):
    """Values on the splits, beside them, and missing."""
    splits = np.float32(SPLITS)
    near = [np.nextafter(splits, np.float32(end)) for end in (-9, 9)]
    values = np.concatenate([splits, *near, np.float32([np.nan, np.nan, np.inf, -np.inf])])
    return np.random.default_rng(count).choice(values, (count, 5)).astype(dtype)


@pytest.mark.parametrize(
    ("count", "modes", "aggregate"),
    [
        (1, ORDERED, "SUM"),
        (1337, ORDERED, "AVERAGE"),
        (300, [*ORDERED, "BRANCH_EQ", "BRANCH_NEQ"], "SUM"),
        (40, ORDERED, "MIN"),
        (40, ORDERED, "MAX"),
    ],
)
def test_tree_regressor(engine, count, modes, aggregate):
    trees = forest("target", [0, 1, 2], modes)
    options = {"n_targets": 3, "base_values": floats(3), "aggregate_function": aggregate}
    engine.check(ml_case("TreeEnsembleRegressor", rows(count), **options, **trees))


def categorical_forest(rng, categories, trees=40):
    """Sets as converters write them: a chain of tests, each with a copy of the same subtree."""
    nodes, votes = [], []

    def draw(depth):
        if depth == 0:
            return float(rng.integers(4))  # few weights, so that some subtrees are equal by chance
        feature = int(rng.integers(len(categories)))
        members = rng.choice(categories[feature], rng.integers(1, 4)).tolist()
        mode = str(rng.choice(["BRANCH_EQ"] * 4 + ["BRANCH_NEQ", "BRANCH_LEQ"]))
        return (
            feature,
            mode,
            members,
            rng.integers(2, size=3).tolist(),
            draw(depth - 1),
            draw(depth - 1),
        )

    def write(tree, first, drawn):
        node = [tree, len(nodes) - first, 0, 0.0, "LEAF", 0, 0, 0]
        nodes.append(node)
        if isinstance(drawn, float):
            votes.append([tree, node[1], 0, drawn])
            return node[1]
        feature, mode, (member, *others), (missing, *later), inside, outside = drawn
        rest = (feature, mode, others, later, inside, outside) if others else outside
        sides = [write(tree, first, side) for side in (inside, rest)]
        node[2:] = feature, member, mode, *sides[:: -1 if mode == "BRANCH_NEQ" else 1], missing
        return node[1]

    for tree in range(trees):
        write(tree, len(nodes), draw(3))
    return listed(nodes, votes, "target")


@pytest.mark.parametrize("count", [1, 203])
def test_categories_take_the_quick_walk(engine, count):
    rng = np.random.default_rng(count)
    categories = [np.float32([-0.0, 0.5, -3, np.inf]), np.arange(9.0), np.arange(-20.0, 300)]
    columns = [rng.choice([*known, 0, 0.25, 1e9, np.nan], count) for known in categories]
    trees = categorical_forest(rng, categories)
    case = ml_case("TreeEnsembleRegressor", np.float32(columns).T, n_targets=1, **trees)
    assert checked_kernels(engine, case, atol=0, expected=engine.run(case, level=0)) == ["trees"]


@pytest.mark.parametrize("post", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_tree_classifier(engine, post):
    trees = forest("class", [0, 1, 2], signed=post != "PROBIT")
    options = {"classlabels_strings": ["a", "b", "c"], "post_transform": post}
    case = ml_case("TreeEnsembleClassifier", rows(33), outputs=2, **options, **trees)
    engine.check(case, atol=1e-3 if post == "PROBIT" else None)


@pytest.mark.parametrize(
    ("signed", "options"),
    [(False, {}), (True, {}), (True, {"post_transform": "LOGISTIC", "base_values": [0.02]})],
)
def test_two_class_trees_vote_for_one_class(engine, signed, options):
    options = {**forest("class", [0], signed=signed), "classlabels_int64s": [5, 7], **options}
    labels, _ = engine.check(ml_case("TreeEnsembleClassifier", rows(64), outputs=2, **options))
    assert set(labels) == {5, 7}


def stump(**changes):
    return {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [0.5, 0.0, 0.0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
        "n_targets": 1,
        **changes,
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float64_thresholds_are_not_rounded(engine, dtype):
    trees = stump(nodes_values=None, nodes_values_as_tensor=np.array([0.1, 0, 0]))
    x = np.array([[0.1], [np.nextafter(np.float32(0.1), np.float32(0))]], dtype)
    expected = np.float32([[2 if dtype == np.float32 else 1], [1]])
    engine.check(ml_case("TreeEnsembleRegressor", x, **trees), expected=[expected])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [9, 0, 0]}, "has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes"),
        ({"nodes_featureids": [5, 0, 0]}, "feature 5"),
        ({"nodes_featureids": [-1, 0, 0]}, "nodes_featureids"),
        ({"nodes_values": [0.5]}, "nodes_values"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "nodes_modes"),
        ({"nodes_missing_value_tracks_true": [1]}, "nodes_missing_value_tracks_true"),
        ({"target_ids": [0, 1]}, "target_ids"),
        ({"base_values": [1.0, 2.0]}, "base_values"),
        ({"n_targets": -1}, "n_targets"),
    ],
)
def test_bad_trees_are_refused(engine, changes, message):
    case = ml_case("TreeEnsembleRegressor", rows(2), annotate=False, **stump(**changes))
    assert message in engine.refusal(case)


@pytest.mark.parametrize(("name", "ids"), [("truenodeids", [0]), ("falsenodeids", [2])])
def test_bad_links_are_refused(engine, name, ids):
    links = {"nodes_truenodeids": [0], "nodes_falsenodeids": [1], f"nodes_{name}": ids}
    case = ml_case(
        "TreeEnsemble",
        rows(2),
        version=5,
        annotate=False,
        tree_roots=[0],
        nodes_featureids=[0],
        nodes_modes=np.uint8([0]),
        nodes_splits=np.float32([0]),
        nodes_trueleafs=[int(name != "truenodeids")],
        nodes_falseleafs=[1],
        leaf_targetids=[0, 0],
        leaf_weights=np.float32([1, 2]),
        **links,
    )
    assert ("cycle" if name == "truenodeids" else "nodes_falsenodeids") in engine.refusal(case)


@pytest.mark.parametrize(
    ("columns", "classes", "post"),
    [(3, 3, "SOFTMAX"), (2, 2, "LOGISTIC"), (1, 2, "NONE"), (1, 2, "LOGISTIC")],
)
def test_linear_classifier(engine, columns, classes, post):
    options = {"coefficients": floats(columns, 4), "intercepts": floats(columns)}
    options |= {"classlabels_ints": [9, 4, 6][:classes], "post_transform": post}
    engine.check(ml_case("LinearClassifier", randn(7, 4), outputs=2, **options))


def test_a_vector_is_one_row(engine):
    x, weights = np.int64([1, 2, 3]), [1.0, 0.0, 2.0, 0.0, 1.0, 0.0]
    case = ml_case("LinearRegressor", x, targets=2, coefficients=weights, annotate=False)
    engine.check(case, expected=[np.float32([[7, 2]])])


def test_a_linear_pipeline_has_a_gradient(engine):
    g, x, weights, scale = Graph(), randn(3, 4), randn(2, 4), floats(4)
    scaled = g.Scaler(g.input(x, "x"), offset=floats(4), scale=scale, domain=ML)
    y = g.LinearRegressor(scaled, targets=2, coefficients=weights.ravel().tolist(), domain=ML)
    seed = randn(3, 2)
    with engine.serve(g.build(y)) as server:
        gradient = server.gradients({"x": x}, {y: seed}, wrt=["x"])["x"]
    np.testing.assert_allclose(gradient, seed @ weights * scale, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("kernel", "classes", "probabilities"),
    [
        ("RBF", 4, True),
        ("RBF", 2, False),
        ("POLY", 3, False),
        ("SIGMOID", 2, True),
        ("LINEAR", 3, False),
    ],
)
def test_svm_classifier(engine, kernel, classes, probabilities):
    counts, pairs = [3, 6, 2, 4][:classes], classes * (classes - 1) // 2
    platt = {"prob_a": floats(pairs), "prob_b": floats(pairs)} if probabilities else {}
    case = ml_case(
        "SVMClassifier",
        randn(9, 5),
        outputs=2,
        kernel_type=kernel,
        kernel_params=[0.2, 0.5, 3.0],
        vectors_per_class=counts,
        support_vectors=floats(sum(counts), 5),
        coefficients=floats(classes - 1, sum(counts)),
        rho=floats(pairs),
        classlabels_strings=list("wxyz")[:classes],
        **platt,
    )
    engine.check(case)


def test_the_decisions_of_an_svm_have_a_gradient(engine):
    x, vectors, weights, seed = randn(2, 4), randn(5, 4), randn(2, 5), randn(2, 3)
    g = Graph()
    _, scores = g.SVMClassifier(
        g.input(x, "x"),
        outputs=2,
        domain=ML,
        kernel_type="LINEAR",
        kernel_params=[0.0, 0.0, 0.0],
        vectors_per_class=[2, 1, 2],
        support_vectors=vectors.ravel().tolist(),
        coefficients=weights.ravel().tolist(),
        rho=floats(3),
        classlabels_ints=[0, 1, 2],
    )
    case = g.build(scores)
    with engine.serve(case) as server:
        gradient = server.gradients({"x": x}, {scores: seed}, wrt=["x"])["x"]
    decide = OnnxRuntime(case.model.SerializeToString()).run
    slopes = [decide({"x": x + step})[0] - decide({"x": x})[0] for step in np.float32(np.eye(4))]
    np.testing.assert_allclose(gradient, (slopes * seed).sum(axis=2).T, 1e-4, 1e-4)


@pytest.mark.parametrize("one_class", [0, 1])
def test_svm_regressor_far_from_the_origin(engine, one_class):
    options = {"n_supports": 6, "support_vectors": (randn(30) + 1000).tolist(), "rho": [0.01]}
    options |= {"kernel_type": "RBF", "kernel_params": [0.2, 0.0, 0.0], "coefficients": floats(6)}
    engine.check(ml_case("SVMRegressor", randn(9, 5) + 1000, one_class=one_class, **options))


WORDS = np.array([["b", "", "zebra"], ["a", "b", "é"]], object)
WITH_ZEROS = np.float32([[-3, 1], [0, 0], [-1, -2]])


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Scaler", [np.int64([[1, 2], [3, 4]])], {"offset": [0.5], "scale": [2.0]}),
        ("Binarizer", [WITH_ZEROS], {"threshold": -1.0}),
        *[("Normalizer", [WITH_ZEROS], {"norm": norm}) for norm in ("MAX", "L1", "L2")],
        (
            "Imputer",
            [rows(4)],
            {"imputed_value_floats": [1.0, 2, 3, 4, 5], "replaced_value_float": np.nan},
        ),
        (
            "Imputer",
            [np.int64([[1, -1]])],
            {"imputed_value_int64s": [7], "replaced_value_int64": -1},
        ),
        ("ArrayFeatureExtractor", [WORDS, np.int64([[2], [0]])], {}),
        ("ArrayFeatureExtractor", [np.int64([4, 5, 6]), np.int64([1, 1])], {}),
        ("FeatureVectorizer", [WITH_ZEROS, WITH_ZEROS], {"inputdimensions": [3, 1]}),
        ("OneHotEncoder", [WORDS], {"cats_strings": ["é", "b", ""]}),
        ("OneHotEncoder", [np.float32([1.5, 4, 2])], {"cats_int64s": [4, 1]}),
        ("CategoryMapper", [WORDS], {"cats_strings": ["a", "b"], "cats_int64s": [7, 8]}),
        ("CategoryMapper", [np.int64([8, 1])], {"cats_strings": ["a", "b"], "cats_int64s": [7, 8]}),
        ("LabelEncoder", [WORDS], {"version": 1, "classes_strings": ["b", "a"]}),
        (
            "LabelEncoder",
            [np.float32([np.nan, -0.0, 3])],
            {"version": 4, "keys_floats": [0.0, np.nan], "values_strings": ["zero", "missing"]},
        ),
    ],
)
def test_feature_transformers(engine, op, operands, attributes):
    engine.check(ml_case(op, *operands, **attributes))


def test_cast_map_orders_a_zipped_map_by_key(engine):
    g = Graph()
    zipped = g.ZipMap(g.input(np.float32([[1, 2, 3]])), classlabels_int64s=[3, 0, 1], domain=ML)
    sparse = g.CastMap(zipped, map_form="SPARSE", max_map=5, domain=ML)
    case = g.build(g.CastMap(zipped, domain=ML), sparse, annotate=False)
    engine.check(case, expected=[np.float32([[2, 3, 1]]), np.float32([[2, 3, 0, 1, 0]])])


@pytest.mark.parametrize(
    ("op", "x", "attributes", "message"),
    [
        ("DictVectorizer", WITH_ZEROS, {"int64_vocabulary": [1]}, "takes a map"),
        ("ZipMap", WITH_ZEROS, {"classlabels_int64s": [1, 2, 3]}, "labels"),
        ("Scaler", WITH_ZEROS, {"scale": [1.0, 2.0, 3.0]}, "features"),
        ("LinearRegressor", WITH_ZEROS, {"coefficients": [1.0, 2.0, 3.0]}, "2 features"),
        ("LinearRegressor", WITH_ZEROS, {"coefficients": [1.0, 2.0], "targets": 0}, "0 rows"),
        ("LabelEncoder", WORDS, {"keys_int64s": [1], "values_int64s": [1]}, "keys are INT64"),
        ("LabelEncoder", WORDS, {"keys_strings": ["a"], "values_int64s": [1, 2]}, "2 values"),
        ("OneHotEncoder", WORDS, {"cats_strings": ["a"], "zeros": 0}, "no known category"),
        (
            "SVMClassifier",
            WITH_ZEROS,
            {
                "classlabels_ints": [0, 1],
                "vectors_per_class": [1, 1],
                "support_vectors": [1.0] * 4,
                "coefficients": [1.0],
                "rho": [0.0],
            },
            "coefficients",
        ),
    ],
)
def test_bad_nodes_are_refused(engine, op, x, attributes, message):
    assert message in engine.refusal(ml_case(op, x, annotate=False, **attributes))


def test_class_probabilities_have_gradients_through_zip_map(engine):
    g = Graph()
    x, w = randn(2, 3), randn(3, 2)
    scores = g.MatMul(g.input(x, "x"), w)
    case = g.build(g.ZipMap(scores, domain=ML, classlabels_strings=["a", "b"], outputs="p"))
    with engine.serve(case) as server:
        gradients = server.gradients(case.inputs, {"p": {"index": 1}})
    np.testing.assert_allclose(gradients["x"], [w[:, 1]] * 2, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances_between_rows(engine, metric, dtype):
    rows = randn(5, 4, dtype=dtype), randn(7, 4, dtype=dtype)
    engine.check_op("CDist", *rows, domain="com.microsoft", metric=metric)
