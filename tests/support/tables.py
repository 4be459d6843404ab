"""Tiny models of tables, which give their columns back, and a client of them."""

import json

import numpy as np

from support.models import Graph
from support.tensors import decode_all

PEOPLE = {"age": np.float32, "kids": np.int64, "home_town": object, "owner": bool}


def column(graph, name, dtype, width=1):
    return graph.input(np.zeros((1, width), dtype), name, ["rows", width])


def echo(columns, width=1):
    """Its output "NAME." is its input NAME."""
    g = Graph()
    outputs = [g.Identity(column(g, n, t, width), outputs=f"{n}.") for n, t in columns.items()]
    return g.build(*outputs)


def save(root, name, case, **settings):
    """Returns the argument that serves it."""
    path = case.save(root / name / "model.onnx")
    if settings:
        (path.parent / "inferd.json").write_text(json.dumps(settings))
    return f"{name}={path}"


def post_table(server, model, table, **options):
    """Text or bytes go as CSV, and anything else as `rows`."""
    if isinstance(table, str | bytes):
        query = "".join(f"&{key}={value}" for key, value in options.items())
        return server.post(f"/infer?model={model}{query}", table, {"Content-Type": "text/csv"})
    return server.post("/infer", {"model": model, "rows": table, **options})


def rows_read(server, model, table):
    """The rows as an echo model got them, with None for NaN."""
    outputs = decode_all(post_table(server, model, table)["outputs"]).values()
    rows = np.concatenate([output.astype(object) for output in outputs], axis=1).tolist()
    return [[None if cell != cell else cell for cell in row] for row in rows]
