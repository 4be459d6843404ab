"""Rows in JSON and CSV reach a model as they were meant, or get a message that says why not."""

import csv
import io
import json
import random

import numpy as np
import pytest

from support import ApiError, Graph, Server, StartupError, node_case
from support.tables import PEOPLE, column, echo, post_table, rows_read, save

ML = "ai.onnx.ml"
HEADER = "age,kids,home_town,owner\n"
TWO = [[1.5, 2, "Oslo", True], [-40.25, 0, "São Paulo", False]]
OBJECTS = [dict(zip(PEOPLE, row)) for row in TWO]


def imputing():
    """Only the second column of `x` has an imputer, and nothing reads `id`."""
    g = Graph()
    x, kids = column(g, "x", np.float32, 2), column(g, "kids", np.int64)
    town, pet, _ = column(g, "town", object), column(g, "pet", object), column(g, "id", np.int64)
    first, second = (g.ArrayFeatureExtractor(x, [i], domain=ML) for i in (0, 1))
    joined = g.Concat(second, g.Cast(kids, to=1), axis=1)
    filled = g.Imputer(joined, imputed_value_floats=[7.0, 8], replaced_value_float=-1.0, domain=ML)
    is_gap = g.LabelEncoder(town, keys_strings=["?"], values_int64s=[1], default_int64=0, domain=ML)
    town = g.Where(g.Cast(is_gap, to=9), np.array(["Oslo"]), town)
    pets = g.OneHotEncoder(pet, cats_strings=["cat", "nan"], zeros=0, domain=ML)
    return g.build(first, filled, town, g.Flatten(pets))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("tables")
    models = [
        save(root, "people", echo(PEOPLE)),
        save(root, "matrix", echo({"x": np.float64}, 2)),
        save(root, "named", echo({"x": np.float64}, 2), features=["a", "b"]),
        save(root, "one", echo({"x": np.float32})),
        save(root, "words", echo({"review": object})),
        save(root, "rewritten", echo({"Age__years_": np.int8, "_2nd_größe": np.float16})),
        save(root, "alike", echo({"a": np.int32, "A": np.int32})),
        save(root, "imputing", imputing(), features=["a", "b", "kids", "town", "pet", "id"]),
        save(root, "tokens", echo({"x": np.int64}, 16)),
        save(root, "masked", echo({"input_ids": np.int64, "attention_mask": np.int64}, 16)),
        save(root, "pixels", node_case("Relu", np.zeros((1, 3, 4, 4), np.float32))),
    ]
    with Server(*models) as running:
        yield running


def test_models_list_their_columns(server):
    models = {model["name"]: model for model in server.get("/models")["models"]}
    assert [(c["name"], c["datatype"]) for c in models["people"]["columns"]] == [
        ("age", "FP32"),
        ("kids", "INT64"),
        ("home_town", "BYTES"),
        ("owner", "BOOL"),
    ]
    assert [c["name"] for c in models["named"]["columns"]] == ["a", "b"]
    assert [c["name"] for c in models["matrix"]["columns"]] == [None, None]
    for name in ["tokens", "masked", "pixels"]:
        assert "rows" not in models[name]["accepts"]
        assert "columns" not in models[name]


@pytest.mark.parametrize(
    ("features", "words"), [(["a"], "1 features, but the model takes 2"), (["a", "a"], "named 'a'")]
)
def test_features_that_do_not_fit_fail_the_load(tmp_path, features, words):
    with pytest.raises(StartupError, match=words):
        Server(save(tmp_path, "m", echo({"x": np.float32}, 2), features=features))


@pytest.mark.parametrize(
    ("model", "table", "expected"),
    [
        ("people", OBJECTS, TWO),
        ("people", TWO, TWO),
        ("people", OBJECTS[0], TWO[:1]),
        ("people", TWO[0], TWO[:1]),
        ("people", [OBJECTS[0], dict(reversed(OBJECTS[1].items())), TWO[0]], TWO + TWO[:1]),
        ("people", {"AGE": "1.5", "kids": 2.0, "Home Town": "Oslo", "owner": 1}, TWO[:1]),
        ("people", [[None, 2**63 - 1, None, "true"]], [[None, 2**63 - 1, "", True]]),
        ("named", {"b": 0.1, "a": float("nan")}, [[None, 0.1]]),
        ("matrix", [[1e300, True], [-0.0, None]], [[1e300, 1], [0, None]]),
        ("one", [1, 2, None], [[1], [2], [None]]),
        ("rewritten", {"Age (years)": -128, "2nd Gro\u0308ße": 0.5}, [[-128, 0.5]]),
        ("rewritten", "AGE (YEARS),2ND GRÖSSE\n1,2\n", [[1, 2]]),
        ("alike", {"A": 2, "a": 1}, [[1, 2]]),
        ("imputing", [[None] * 6], [[None, 7, 8, "Oslo", 0, 1]]),
        (
            "imputing",
            "a,b,kids,town,pet\n,,NA,,\n0,0,0,x,cat",
            [[None, 7, 8, "Oslo", 0, 1], [0, 0, 0, "x", 1, 0]],
        ),
        ("named", "\ufeffa,b\r\n1,2\r\n3,4", [[1, 2], [3, 4]]),
        ("named", "a,b\r1,2\r3,4\r", [[1, 2], [3, 4]]),
        ("named", "a;b\n1,5;-2,25E+2\n", [[1.5, -225]]),
        ("named", "a\tb\n1.5\t\n", [[1.5, None]]),
        ("named", "a|b\n1|2\n", [[1, 2]]),
        ("named", "sep=:\r\na:b\r\n1:2\r\n", [[1, 2]]),
        ("named", '"sep=;"\na;b\n1;2\n', [[1, 2]]),
        ("named", 'The 5" report, a\n,\nB , A\n 2 ," 1 "\n\n,\n4,3\n\n', [[1, 2], [3, 4]]),
        ("named", ",a,b,,\n0,1,2,,\n1,3,4,,\n", [[1, 2], [3, 4]]),
        ("named", "a,b\n1,2,\n3,4,\n", [[1, 2], [3, 4]]),
        ("named", "a,b\n+1,.5\n007,5.\n\u22121,-Inf", [[1, 0.5], [7, 5], [-1, -np.inf]]),
        ("named", "a,b\nNA,#N/A\nnan,NULL\nTRUE,False", [[None, None], [None, None], [1, 0]]),
        ("named", "a,b\n1.234,2\n", [[1.234, 2]]),
        ("named", 'a,b\n"1,234",1.234\n0.5,"1,234,567"', [[1234, 1.234], [0.5, 1234567]]),
        ("named", 'a,b\n1.234,1\n"0,5",2\n', [[1234, 1], [0.5, 2]]),
        ("named", "a;b\n1,234;1.234\n1.234,5;1\u202f234,5", [[1.234, 1234], [1234.5, 1234.5]]),
        ("named", "a;b\n1,234;1'234.5\n", [[1234, 1234.5]]),
        ("named", "a;b\n0,234;1,234e3\n", [[0.234, 1234]]),
        ("people", HEADER + '1,3.0,"a, ""b""\r\n\nc",TRUE\n', [[1, 3, 'a, "b"\r\n\nc', True]]),
        ("people", HEADER + "1,1, NA ,0\n", [[1, 1, "NA", False]]),
        ("matrix", "1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("matrix", "1,5;2\n3;4\n", [[1.5, 2], [3, 4]]),
        ("matrix", "NA,1e2\n,4\n", [[None, 100], [None, 4]]),
        ("matrix", "Sales\n\nwidth;2nd height\n0;1\n", [[0, 1]]),
        ("matrix", ",0,1\n0,5,6\n", [[5, 6]]),
        ("matrix", "Unnamed: 0,p,q\n0,5,6\n", [[5, 6]]),
        ("one", 'hours\n1\n""\n\n3\n', [[1], [None], [3]]),
        ("one", "id,x\n1,2\n", [[2]]),
        ("words", 'id;Review\n1;"fine, really"\n', [["fine, really"]]),
    ],
)
def test_tables_are_read(server, model, table, expected):
    assert rows_read(server, model, table) == expected


def test_the_reply_says_what_was_left_out(server):
    reply = post_table(server, "named", "Title\n,a,b,target\n0,1,2,x\n,,,\n1,3,4,y\n\n")
    assert reply["ignored"] == {"columns": ["", "target"], "lines": [1, 4]}
    reply = post_table(server, "named", [{"a": 1, "b": 2}, {"a": 1, "b": 2, "id": {"x": [1]}}])
    assert reply["ignored"] == {"columns": ["id"], "lines": []}
    assert "ignored" not in post_table(server, "named", "a,b\n1,2\n\n")


@pytest.mark.parametrize(
    ("model", "table", "words"),
    [
        ("people", [], "rows is empty"),
        ("people", [OBJECTS[0], {"age": 1}], "rows[1]: the column 'kids' is missing"),
        ("people", {"agee": 1}, "'agee' is unknown, and one is missing; did you mean 'age'?"),
        ("people", OBJECTS[0] | {"AGE": 1}, "'age' is there twice, as 'age' and 'AGE'"),
        ("people", [[1, 2]], "rows[0] has 2 values, and the model takes 4: 'age', 'kids'"),
        ("people", [TWO[0], 5], "rows[1]: expected an object or a list, got a number"),
        ("people", [[1, None, "", True]], "column 'kids' (INT64): 'null' is a missing value"),
        ("people", [[1, 2.5, "", True]], "'2.5' is not a whole number"),
        ("people", [[1, 2, 3, True]], "column 'home_town' (BYTES): '3' is not a string"),
        ("people", [[1, 2, "", 2]], "'2' is not true or false"),
        ("people", [[1e39, 2, "", True]], "is too large"),
        ("people", [["1,234", 2, "", True]], "'1,234' is not a number"),
        ("people", [[[1], 2, "", True]], "not a list"),
        ("rewritten", [128, 1], "'128' is not a whole number that fits"),
        ("rewritten", [1, 70000], "'70000' is too large"),
        ("matrix", {"a": 1}, "a row is a list of 2 values"),
        ("tokens", [[1] * 16], "looks like token ids"),
        ("pixels", "1,2", "does not take rows"),
        ("named", "\n\n", "needs a header"),
        ("named", "a,b\n", "has no rows"),
        ("named", "1,2\n", "a header that names the model's columns, 'a', 'b'"),
        ("named", "\na,c\n1,2\n", "line 2: the column"),
        ("named", "a,b,a\n1,2,3\n", "line 1: the column 'a' is there twice"),
        ("named", "a,b\n1,2\n3\n", "line 3 has 1 cell, and the header has 2"),
        ("named", "a,b\n1,234,5\n", "line 2 has 3 cells, and the header has 2"),
        ("named", "a,b\n1,2\n1,5,\n", "line 3 has 3 cells"),
        ("named", "a;b\n1;2\n1,234;5\n", "line 3, column 'a' (FP64): '1,234' is ambiguous"),
        ("named", "a\tb\n1.234\t5\n", "'1.234' is ambiguous"),
        ("named", 'a,b\n"1,234",5\n', "'1,234' is ambiguous"),
        ("named", "a;b\n1,5;2\n2.5;3\n", "needs a decimal point, but line 2 needs a decimal comma"),
        *[
            ("named", f"a;b\n{cell};1\n", f"line 2, column 'a' (FP64): '{cell}' is not a number")
            for cell in ["12%", "$5", "1.2.3", "1,23,456", "1,234,5", "1 2", "-", ".", "1e", "0x1"]
        ],
        ("named", 'a,b\n1,2\n"3,4\n5,6\n', "line 3: a quote is opened and never closed"),
        ("named", 'a,b\n"1"2,3\n', "line 2: a quote is out of place"),
        ("people", HEADER + '1,1,"a\nb",1\n1,,c,1\n', "line 4, column 'kids' (INT64): an empty"),
        ("people", (HEADER + "1,1,São,1\n").encode("cp1252"), "line 2: the byte 0xE3 is not UTF-8"),
        ("people", HEADER.encode("utf-16"), "UTF-16"),
        ("people", HEADER.encode("utf-16-le"), "line 1: the byte 0x00"),
        ("people", b"PK\x03\x04\x14\0\0\0", "expected CSV, but this is"),
        ("matrix", "id,p,q\n1,2,3\n", "line 1 has 3 columns, and the model takes 2"),
        ("matrix", "1,2,3\n", "line 1 has 3 cells, and the model takes 2"),
        ("matrix", "0,1\n5,6\n", "line 1 may be a row, or pandas' numbers"),
        ("matrix", "1,x\n5,6\n", "line 1, column 2 (FP64): 'x' is not a number"),
        ("matrix", '1,"2"x\np,q\n5,6\n', "line 1: a quote is out of place"),
        ("matrix", "p,q\n1,2\nlow,high\n5,6\n", "line 3, column 1 (FP64): 'low' is not a number"),
        ("matrix", "p,q\nlow,high\n5,6\n", "line 2, column 1 (FP64): 'low' is not a number"),
        ("words", "fine\ndull\n", "needs a header"),
        ("imputing", "a,b,kids,town,pet\n" + "1,1,1,x,cat\n" * 5 + "1,1,1,x,emu\n", "line 7: "),
        ("imputing", [[1, 1, 1, "x", "emu", 1]], "no known category: 'emu'"),
    ],
)
def test_bad_tables(server, model, table, words):
    with pytest.raises(ApiError) as caught:
        post_table(server, model, table)
    assert caught.value.status == 400
    assert words in caught.value.message


@pytest.mark.parametrize(
    "rows",
    [
        '[{"a": 1 "b": 2}]',
        '[{"a": 1, "b": 2},]',
        '[{"a" 1}]',
        "[{a: 1}]",
        '[{"a": 1, "b": 2]',
        "[[1, 02]]",
        "[[1, nul]]",
        "[[1, 2}]",
    ],
)
def test_malformed_rows(server, rows):
    reply = server.request("POST", "/infer", f'{{"model": "named", "rows": {rows}}}')
    assert reply.status == 400
    assert "malformed JSON" in reply.text


def test_long_lists_pass_the_limit_of_other_json(server):
    rows = [{"review": f"{i:0200}"} for i in range(22000)]
    texts = [row["review"] for row in rows]
    for body in [{"rows": rows}, {"text": texts}]:
        assert len(json.dumps(body)) > 4 << 20
        reply = server.post("/infer", {"model": "words", **body})
        assert np.ravel(reply["outputs"]["review."]["data"]).tolist() == texts


def test_too_many_rows(server):
    with pytest.raises(ApiError, match="413 .* more than 1048576 rows"):
        post_table(server, "one", "x\n" + "1\n" * (2**20 + 1))


def random_row(rng):
    town = "".join(rng.choices('ab é雪,;\t|"\n\r.1', k=rng.randrange(6))).strip(" \t")
    age = round(rng.uniform(-1, 1) * 10 ** rng.randrange(8), rng.randrange(5))
    return [rng.choice([age, age, age, None]), rng.randrange(-2000, 2000), town, rng.random() < 0.5]


def random_csv(rng, rows):
    delimiter, marks = rng.choice(",;\t|"), rng.choice([",.", ".,", " ,"])
    grouping, line_end = rng.choice(["", ","]), rng.choice(["\n", "\r\n", "\r"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    extras = rng.sample(["", "id", "target"], rng.randrange(3))
    order = rng.sample(range(len(PEOPLE) + len(extras)), len(PEOPLE) + len(extras))

    def spell(cell):
        if isinstance(cell, bool):
            return rng.choice([str(cell), str(cell).upper(), str(int(cell))])
        if cell is None or isinstance(cell, str):
            return cell
        padding = " " * rng.randrange(2)
        return padding + format(cell, grouping).translate(str.maketrans(",.", marks)) + padding

    def line(cells):
        out = io.StringIO()
        csv.writer(out, delimiter=delimiter, quoting=quoting).writerow(cells)
        return out.getvalue()[:-2] + line_end

    names = [rng.choice([name, name.upper(), name.replace("_", " ").title()]) for name in PEOPLE]
    text = rng.choice(["", "\ufeff"]) + rng.choice(["", f"sep={delimiter}{line_end}"])
    text += rng.choice(["", line(["People, by age; 2024"]) + line_end])
    text += line([[*names, *(name or " " for name in extras), ""][i] for i in order])
    for row in rows:
        cells = [*map(spell, row), *("7" if name else "" for name in extras)]
        text += line([cells[i] for i in order])
        text += rng.choice(["", "", line_end, line([""] * len(order))])
    return text


def test_random_tables_read_the_same_in_any_dialect(server):
    for seed in range(300):
        rng = random.Random(seed)
        rows = [random_row(rng) for _ in range(rng.randrange(8))]
        rows.insert(rng.randint(0, len(rows)), [0.5, 1, "shows the decimal mark", True])
        expected = [[age and float(np.float32(age)), *rest] for age, *rest in rows]
        assert rows_read(server, "people", [dict(zip(PEOPLE, row)) for row in rows]) == expected
        text = random_csv(rng, rows)
        assert rows_read(server, "people", text) == expected, (seed, text)


def test_rows_that_do_not_fit_in_memory_together_run_in_parts(serve, tmp_path):
    g = Graph()
    wide = g.Add(column(g, "x", np.float32), np.zeros(4096, np.float32))
    case = g.build(g.Gather(g.CumSum(wide, 1), 3, axis=1, outputs="y"))
    server = serve(save(tmp_path, "m", case), "--max-run-memory", "8MiB")
    with pytest.raises(ApiError, match="413"):
        server.infer({"x": np.zeros((1024, 1), np.float32)})
    reply = post_table(server, "m", list(range(1024)))
    assert reply["outputs"]["y"]["data"] == list(range(0, 4096, 4))


def test_a_deadline_stops_the_reading(server):
    """Only the last row is bad, so a reader that got that far would answer 400."""
    table = b"1,2\n" * 500_000 + b"1,x\n"
    rows = b'{"model": "matrix", "timeout_ms": 1, "rows": [' + b"[1,2]," * 500_000 + b"[1]]}"
    for path, body in (("/infer?model=matrix&timeout_ms=1", table), ("/infer", rows)):
        with pytest.raises(ApiError) as caught:
            server.post(path, body, {"Content-Type": "text/csv"})
        assert caught.value.status == 504
