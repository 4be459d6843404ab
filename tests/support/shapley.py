"""Shapley values by their definition, and a client of explained rows."""

import math

import numpy as np


def brute_force(predict, row, background):
    """`predict` takes a matrix of rows. Returns the base value and each column's attribution."""
    row, background = np.asarray(row), np.asarray(background)
    width = len(row)
    coalitions = np.arange(2**width)
    members = (coalitions[:, None] >> np.arange(width) & 1).astype(bool)
    mixed = np.where(members[:, None], row, background).reshape(-1, width)
    worth = np.float64(predict(mixed)).reshape(2**width, -1).mean(axis=1)
    weights = np.array([1 / (width * math.comb(width - 1, size)) for size in range(width)])
    attributions = []
    for column in range(width):
        others = coalitions[~members[:, column]]
        gains = worth[others | 1 << column] - worth[others]
        attributions.append(weights[members[others].sum(axis=1)] @ gains)
    return worth[0], np.array(attributions)


def explain(server, rows, background=None, **fields):
    for name, table in [("rows", rows), ("background", background)]:
        if table is not None:
            fields[name] = table.tolist() if isinstance(table, np.ndarray) else table
    return server.post("/explain", fields)


def attributions_of(reply):
    return np.array([[f["attribution"] for f in r["features"]] for r in reply["results"]], float)


def field_of(reply, name):
    return np.array([result[name] for result in reply["results"]])


def assert_exact(reply, predict, rows, background, atol=1e-5):
    """`predict` gives a number for each row and class."""
    assert reply["method"] == "shap"
    for row, result, found in zip(rows, reply["results"], attributions_of(reply), strict=True):
        target = result.get("target", 0)
        base, expected = brute_force(
            lambda x, target=target: np.reshape(predict(x), (len(x), -1))[:, target],
            row,
            background,
        )
        np.testing.assert_allclose(found, expected, rtol=0, atol=atol)
        np.testing.assert_allclose(result["base_value"], base, rtol=0, atol=atol)
