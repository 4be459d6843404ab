"""Random tree ensembles, in each of ONNX's three operators.

Weights are multiples of 1/64, so their sums are exact in any order and labels never hang on
rounding. Features are drawn from the thresholds, their neighbours, infinities and NaN.
"""

from dataclasses import dataclass

import numpy as np

from support.models import Graph

ML = "ai.onnx.ml"
TESTS = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"]  # As TreeEnsemble numbers them.
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
CATEGORIES = [-1, 0, 1, 2, 7, 40]
THRESHOLDS = np.float32([-3, -1, -0.1, -0.0, 0, 0.1, 1, 2, 2.5, 3e38, np.inf, -np.inf])


@dataclass
class _Branch:
    feature: int
    test: int
    threshold: float
    missing: int
    children: list  # If the test holds, and if not: a _Branch, or None for a leaf.


def _grow(rng, depth, width, tests):
    if depth == 0:
        return None
    children = [_grow(rng, (depth - 1) * (rng.random() < 0.8), width, tests) for _ in range(2)]
    test, threshold = int(rng.choice(tests)), float(rng.choice(THRESHOLDS))
    return _Branch(int(rng.integers(width)), test, threshold, int(rng.integers(2)), children)


def _weight(rng):
    return int(rng.integers(-200, 201)) / 64


def _columns(names, rows, prefix):
    return {prefix + name: list(column) for name, column in zip(names.split(), zip(*rows))}


def _listed(rng, trees, targets, prefix):
    """The attributes of TreeEnsembleRegressor, or with the prefix "class_" of the classifier."""
    nodes, votes, every_target = [], [], prefix == "class_" or rng.random() < 0.5
    for number, tree in enumerate(trees):
        queue = [tree]
        for place, node in enumerate(queue):
            if node:
                test = node.feature, "BRANCH_" + TESTS[node.test], node.threshold, node.missing
                nodes.append((number, place, *test, len(queue), len(queue) + 1))
                queue += node.children
                continue
            nodes.append((number, place, 0, "LEAF", 0.0, 0, 0, 0))
            for target in range(targets) if every_target else [int(rng.integers(targets))]:
                votes.append((number, place, target, _weight(rng)))
    names = "treeids nodeids featureids modes values missing_value_tracks_true"
    attributes = _columns(names + " truenodeids falsenodeids", nodes, "nodes_")
    # ONNX Runtime leaves the base out of a target that got no vote.
    if every_target and rng.random() < 0.5:
        attributes["base_values"] = [_weight(rng) for _ in range(targets)]
    return attributes | _columns("treeids nodeids ids weights", votes, prefix)


def _linked(rng, trees, targets, dtype):
    """The attributes of TreeEnsemble."""
    branches, rows, members, leaves = list(trees), [], [], 0
    for branch in branches:
        links = []
        for child in branch.children:
            links += [len(branches), 0] if child else [leaves, 1]
            branches += [child] if child else []
            leaves += not child
        rows.append((branch.feature, branch.missing, *links))
        if TESTS[branch.test] == "MEMBER":
            members += [*rng.choice(CATEGORIES, rng.integers(1, 4), False), np.nan]
    names = "featureids missing_value_tracks_true truenodeids trueleafs falsenodeids falseleafs"
    return _columns(names, rows, "nodes_") | {
        "tree_roots": list(range(len(trees))),
        "nodes_modes": np.uint8([branch.test for branch in branches]),
        "nodes_splits": np.array([branch.threshold for branch in branches], dtype),
        "membership_values": np.array(members, dtype) if members else None,
        "leaf_targetids": rng.integers(targets, size=leaves).tolist(),
        "leaf_weights": np.array([_weight(rng) for _ in range(leaves)], dtype),
    }


def _features(rng, shape, dtype, categorical):
    """Categories are whole numbers, since ONNX Runtime truncates a feature to look it up."""
    if categorical:
        return rng.choice(np.array([*CATEGORIES, 3, np.nan], dtype), shape)
    if np.issubdtype(dtype, np.integer):
        return rng.integers(-3, 4, shape).astype(dtype)
    exact = THRESHOLDS.astype(dtype)
    ordinary = exact[np.isfinite(exact) & (exact != 0)]
    beside = [np.nextafter(ordinary, dtype(side)) for side in (-np.inf, np.inf)]
    return rng.choice(np.concatenate([exact, *beside, np.full(3, np.nan, dtype)]), shape)


def forest_case(rng):
    """A Case, and each output's absolute tolerance: None for that of ordinary float32."""
    op = str(rng.choice(["TreeEnsembleRegressor", "TreeEnsembleClassifier", "TreeEnsemble"]))
    linked, classifies = op == "TreeEnsemble", op == "TreeEnsembleClassifier"
    dtypes = [np.float32] * 5 + [np.float64] + [np.int64, np.int32] * classifies
    dtype, width = dtypes[rng.integers(len(dtypes))], int(rng.integers(1, 7))
    tests = [[0], [1], range(4), range(4), range(6 + linked)][rng.integers(5)]
    depths = rng.integers(linked, 6, rng.choice([1, 3, 10, 11, 25]))
    trees = [_grow(rng, depth, width, tests) for depth in depths]
    targets = int(rng.choice([3, 5] if classifies else [1, 1, 2, 5]))
    aggregate = int(rng.choice([0, 1, 1, 1, 2, 3]))

    g = Graph(domains={ML: 5 if linked else 3})
    shape = rng.choice([1, 2, 9, 10, 23, 140]), width
    x = g.input(_features(rng, shape, dtype, TESTS.index("MEMBER") in tests))
    if linked:
        attributes = _linked(rng, trees, targets, dtype)
        attributes |= {"n_targets": targets, "aggregate_function": aggregate}
    elif classifies:
        attributes = _listed(rng, trees, targets, "class_")
        attributes["classlabels_int64s"] = rng.permutation(9)[:targets].tolist()
        attributes["post_transform"] = str(rng.choice(["NONE", "SOFTMAX", "LOGISTIC"]))
    else:
        attributes = _listed(rng, trees, targets, "target_")
        attributes |= {"n_targets": targets, "aggregate_function": AGGREGATES[aggregate]}
    outputs = ["label", "scores"] if classifies else ["scores"]
    g.node(op, x, outputs=outputs, domain=ML, **attributes)
    return g.build(*outputs), [0, None] if classifies else [None]
