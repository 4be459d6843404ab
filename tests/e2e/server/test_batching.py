"""Which models may be batched: no client gets another's rows, and ordinary models are joined."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest

from support import Case, Graph, Server, assert_same, randn, run_onnxruntime
from support.serving import add_model, refused

SIZES = """one = Constant<value_ints=[1]>() zero = Constant<value_ints=[0]>()
    minus = Constant<value_ints=[-1]>() i0 = Constant<value_int=0>() i1 = Constant<value_int=1>()
    far = Constant<value_ints=[-99999]>() dims = Shape(x) n = Gather(dims, i0)
    ns = Gather(dims, zero) numbers = Range(i0, n, i1) f0 = Constant<value_float=0.0>()
    positive = Greater(x, f0)"""
WEIGHTS = """w = Constant<value=float[2,2]{1,2,3,-4}>()
    gate = Constant<value=float[1,4,2]{1,2,3,-4,0.5,0.1,-0.3,0.2}>()
    again = Constant<value=float[1,4,1]{0.1,0.2,0.3,-0.4}>()"""

# Each is a body from x, of [N, 2], to y, which the file declares to have N rows.
MIXING = {
    "non_zero": "r = Relu(x) at = NonZero(r) y = Transpose(at)",
    "compress": "flat = Reshape(x, minus) keep = Reshape(positive, minus) y = Compress(flat, keep)",
    "unique": "r = Relu(x) flat = Reshape(r, minus) all = Unique(flat) y = Slice(all, one, most)",
    "suppression": """four = Concat<axis=1>(x, x) boxes = Unsqueeze(four, zero)
        first = Gather<axis=1>(x, i0) axes = Constant<value_ints=[0,1]>()
        scores = Unsqueeze(first, axes) limit = Constant<value_floats=[-9.0]>()
        y = NonMaxSuppression(boxes, scores, most, "", limit)""",
    "loop": """go = Constant<value=bool{1}>() y = Loop<body = b (int64 i, bool c) => (d, row) {
        d = Identity(c) back = Sub(n, i) at = Sub(back, i1) row = Gather(x, at) }>(n, go)""",
    "a_trip_for_each_row": """y = Loop<body = b (int64 i, bool c, float[N, 2] s) => (d, t) {
        d = Identity(c) t = Add(s, s) }>(n, "", x)""",
    "loop_until_all_are_done": """go = Constant<value=bool{1}>() a = Abs(x)
        y = Loop<body = b (int64 i, bool c, float[N, 2] s) => (d, t) { t = Add(s, s)
            top = ReduceMax<keepdims=0>(t) nine = Constant<value_float=9.0>() d = Less(top, nine)
        }>("", go, a)""",
    "loop_that_mixes_late": """three = Constant<value_int=3>()
        y = Loop<body = b (int64 i, bool c, float[N, 2] s) => (d, t) { d = Identity(c)
            late = Greater(i, i1) t = If<then_branch = p () => (u) { u = Softmax<axis=0>(s) },
                else_branch = q () => (v) { v = Neg(s) }>(late) }>(three, "", x)""",
    "scan_over_rows": """start = Constant<value_floats=[0.0,0.0]>()
        last, y = Scan<num_scan_inputs=1, body = b (float[2] s, float[2] row) => (t, item) {
            t = Add(s, row) item = Identity(t) }>(start, x)""",
    "scan_over_ones": """ones = ConstantOfShape<value=float[1]{1}>(ns)
        y = Scan<num_scan_inputs=1, body = b (float[N, 2] s, float e) => (t) {
            t = Add(s, e) }>(x, ones)""",
    "long_scan_that_mixes": """count = Constant<value_ints=[3000,1]>() points = Tile(w, count)
        same, all = Scan<num_scan_inputs=1,
        body = b (float[N, 2] s, float[2] point) => (t, item) { t = Identity(s) d = Mul(s, point)
            e = Softmax<axis=0>(d) item = ReduceMax<axes=[1], keepdims=0>(e) }>(x, points)
        y = Transpose(all)""",
    "branch_by_rows": """alone = Equal(n, i1) y = If<then_branch = a () => (p) { p = Neg(x) },
        else_branch = b () => (q) { q = Abs(x) }>(alone)""",
    "constant_rows": "s = ReduceSum(x, zero) y = Mul(s, w)",
    "constant": "y = Identity(w)",
    "transposed": "y = Transpose(x)",
    "transposed_and_reshaped": "t = Transpose(x) y = Reshape(t, dims)",
    "twice_the_rows": "y = Concat<axis=0>(x, x)",
    "flattened": "y = Reshape(x, minus)",
    "pairs": "t = Transpose(x) y = MatMul(x, t)",
    "einsum": 'y = Einsum<equation="ac,bc->a">(x, x)',
    "first_two": "two = Add(one, one) twice = Concat<axis=0>(x, x) y = Slice(twice, zero, two)",
    "reversed": "y = Slice(x, minus, far, zero, minus)",
    "rolled": "a = Slice(x, one, most) b = Slice(x, zero, one) y = Concat<axis=0>(a, b)",
    "shifted": "pads = Constant<value_ints=[1,0,-1,0]>() y = Pad(x, pads)",
    "softmax": "y = Softmax<axis=0>(x)",
    "softmax_of_transposed": "t = Transpose(x) s = Softmax(t) y = Transpose(s)",
    "centred": "m = ReduceMean<axes=[0]>(x) y = Sub(x, m)",
    "running_sum": "y = CumSum(x, i0)",
    "sorted": "y, at = TopK<axis=0>(x, ns)",
    "normalized": "y = LpNormalization<axis=0>(x)",
    "layer_norm": "s = Constant<value_floats=[1.0]>() y = LayerNormalization<axis=0>(x, s)",
    "triangle": "y = Trilu(x)",
    "dynamic_range": "q, s, z = DynamicQuantizeLinear(x) y = Cast<to=1>(q)",
    "rows_as_time": "t = Unsqueeze(x, one) y = LSTM<hidden_size=1>(t, gate, again)",
    "divided_by_rows": "count = Cast<to=1>(n) y = Div(x, count)",
    "numbered": "y = Identity(numbers)",
    "numbered_by_sum": """ones = ConstantOfShape<value=float[1]{1}>(dims) at = CumSum(ones, i0)
        y = Add(x, at)""",
    "diagonal": "y = EyeLike(x)",
    "first_row_written": """at = Constant<value=int64[1,1]{1}>() v = Constant<value=float[1,1]{9}>()
        y = ScatterElements<axis=1>(x, at, v)""",
    "pool_indices": "t = Unsqueeze(x, one) m, y = MaxPool<kernel_shape=[2]>(t)",
    "picked_by_data": "at = ArgMin<axis=1, keepdims=0>(x) z = Mul(at, i0) y = Gather(x, z)",
    "picked_before": "at = Add(numbers, minus) y = Gather(x, at)",
    "picked_backwards": "at = Neg(numbers) down = Add(at, minus) y = Gather(x, down)",
    "rows_of_a_table": """length = Constant<value_int=5000>() all = Range(i0, length, i1)
        table = Cast<to=1>(all) first = Slice(table, zero, ns) places = Unsqueeze(first, one)
        y = Add(x, places)""",
    "counted_by_sum": """ones = ConstantOfShape<value=float[1]{1}>(dims) count = ReduceSum(ones)
        y = Div(x, count)""",
    "counted_with_one_more": """more = Concat<axis=0>(x, w) size = Shape(more) m = Gather(size, i0)
        count = Cast<to=1>(m) y = Div(x, count)""",
    "counted_in_a_shape": """size = Add(dims, one) m = Gather(size, i0) count = Cast<to=1>(m)
        y = Div(x, count)""",
    "counted_by_range": """next = Add(n, i1) m = Range(n, next, i1) count = Cast<to=1>(m)
        y = Div(x, count)""",
    "columns_by_count": "part = Slice(x, zero, ns, one) y = ReduceMin<axes=[1]>(part)",
    "filled_and_dealt_out": """pair = Constant<value=float[2,1]{1,2}>() to = Concat<axis=0>(one, ns)
        wide = Expand(pair, to) dealt = Reshape(wide, dims) y = Add(x, dealt)""",
    "filled_and_joined": """a = ConstantOfShape(ns) b = ConstantOfShape<value=float[1]{1}>(ns)
        both = Concat<axis=0>(a, b) dealt = Reshape(both, dims) y = Add(x, dealt)""",
    "filled_and_written": """zeros = ConstantOfShape(dims) at = Constant<value=int64[1,2]{0,0}>()
        v = Constant<value_floats=[9.0]>() first = ScatterND(zeros, at, v) y = Add(x, first)""",
    "tiled_and_dealt_out": """pair = Constant<value_floats=[1.0,2.0]>() long = Tile(pair, ns)
        to = Concat<axis=0>(minus, ns) wide = Reshape(long, to) t = Transpose(wide)
        y = Add(x, t)""",
    "normalized_list": """first = Gather<axis=1>(x, i0)
        y = ai.onnx.ml.Normalizer<norm="L1">(first)""",
    "features_of_a_list": """first = Gather<axis=1>(x, i0) at = Mul(numbers, i0)
        picked = ai.onnx.ml.ArrayFeatureExtractor(first, at) y = Reshape(picked, minus)""",
    "picked_from_flat": "flat = Reshape(x, minus) y = Gather(flat, numbers)",
}

SEPARATE = {
    "dense": "h = Gemm(x, w) y = Softmax(h)",
    "convolution": """image = Constant<value_ints=[0,1,1,2]>() t = Reshape(x, image)
        k = Constant<value=float[2,1,1,1]{2,3}>() c = Conv(t, k) p = MaxPool<kernel_shape=[1,1]>(c)
        to = Concat<axis=0>(ns, minus) y = Reshape(p, to)""",
    "heads_merged_with_rows": """to = Constant<value_ints=[-1,1,1]>() h = Reshape(x, to)
        t = Transpose<perm=[1,0,2]>(h) e = Softmax(t) m = Mul(t, e) b = Transpose<perm=[1,0,2]>(m)
        y = Reshape(b, dims)""",
    "attention": """t = Unsqueeze(x, minus) k = Transpose<perm=[0,2,1]>(t) s = MatMul(t, k)
        length = Gather(dims, i1) f = Cast<to=1>(length) d = Div(s, f) p = Softmax(d)
        v = MatMul(p, t) y = ReduceMean<axes=[1]>(v)""",
    "lstm": """t = Unsqueeze(x, zero) size = Concat<axis=0>(one, ns, one) h0 = ConstantOfShape(size)
        all, h = LSTM<hidden_size=1>(t, gate, again, "", "", h0, h0) y = Squeeze(h, zero)""",
    "own_rows_by_number": """at = ArgMax<axis=1>(x) rows = Unsqueeze(numbers, one)
        both = Concat<axis=1>(rows, at) y = GatherND(x, both)""",
    "own_rows_from_flat": """length = Gather(dims, i1) starts = Mul(numbers, length)
        at = Add(starts, i1) flat = Reshape(x, minus) y = Gather(flat, at)""",
    "own_rows_written": """at = ArgMax<axis=1>(x) rows = Unsqueeze(numbers, one)
        both = Concat<axis=1>(rows, at) v = ReduceMin<axes=[1], keepdims=0>(x)
        y = ScatterND(x, both, v)""",
    "own_elements": "at = ArgMax<axis=1>(x) y = GatherElements<axis=1>(x, at)",
    "branch_by_shape": """length = Gather(dims, i1) is_one = Equal(length, i1)
        y = If<then_branch = a () => (p) { p = Neg(x) },
            else_branch = b () => (q) { q = Abs(x) }>(is_one)""",
    "carried_by_a_loop": """three = Constant<value_int=3>()
        y = Loop<body = b (int64 i, bool c, float[N, 2] s) => (d, t) {
            d = Identity(c) t = MatMul(s, w) }>(three, "", x)""",
    "recurrent_loop": """go = Constant<value=bool{1}>() steps = Transpose(x)
        start = ConstantOfShape(ns)
        last, all = Loop<body = b (int64 i, bool c, float[N] s) => (d, t, item) {
            d = Less(i, i1) step = Gather(steps, i) t = Add(s, step) item = Neg(t) }>("", go, start)
        y = Transpose(all)""",
    "distances_by_scan": """same, all = Scan<num_scan_inputs=1,
        body = b (float[N, 2] s, float[2] point) => (t, item) { t = Identity(s) d = Sub(s, point)
            item = ReduceSumSquare<axes=[1], keepdims=0>(d) }>(x, w)
        y = Transpose(all)""",
    "distances_to_many_points": """count = Constant<value_ints=[3000,1]>() points = Tile(w, count)
        same, all = Scan<num_scan_inputs=1,
        body = b (float[N, 2] s, float[2] point) => (t, item) { t = Identity(s) d = Sub(s, point)
            item = ReduceSumSquare<axes=[1], keepdims=0>(d) }>(x, points)
        y = Transpose(all)""",
    "sequence": "parts = SplitToSequence<axis=1>(x) y = SequenceAt(parts, i1)",
    "filled": "y = ConstantOfShape(dims)",
    "filled_with_heads": """pair = Constant<value_floats=[1.0,2.0]>() all = Expand(pair, dims)
        slopes = Reshape(all, minus) flat = Reshape(x, minus) m = Mul(flat, slopes)
        y = Reshape(m, dims)""",
    "tiled": """pair = Constant<value_floats=[1.0,2.0]>() long = Tile(pair, ns)
        t = Reshape(long, dims) y = Add(x, t)""",
    "all_rows_sliced": "y = Slice(x, zero, ns)",
    "squeezed": "m = ReduceMax<axes=[1]>(x) s = Squeeze(m) y = Reshape(s, minus)",
    "size_of_a_trial": """wide = Constant<value_ints=[1,1009]>() t = Tile(x, wide)
        y = ReduceMax<axes=[1]>(t)""",
    "trees": """y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0,0,0],
        nodes_nodeids=[0,1,2], nodes_featureids=[0,0,0], nodes_values=[0.0,0.0,0.0],
        nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_truenodeids=[1,0,0],
        nodes_falsenodeids=[2,0,0], target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0],
        target_weights=[5.0,7.0]>(x)""",
    "labels": """at = ArgMax<axis=1>(x)
        y = ai.onnx.ml.LabelEncoder<keys_int64s=[0,1], values_strings=["cat","dog"]>(at)""",
}

CLIENTS = [np.float32([[3, 1]]), np.float32([[-2, -1]])]


def model_of(body, outputs="y", width=2):
    text = f"""<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]>
        g (float[N, {width}] x) => ({outputs}) {{
            most = Constant<value_ints=[99999]>() {SIZES} {WEIGHTS} {body} }}"""
    model = onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text))
    del model.graph.value_info[:]
    for output in model.graph.output:
        dims = output.type.tensor_type.shape.dim
        if dims:
            dims[0].dim_param = "N"
    return Case(model, {})


# Only a full batch runs within a test's time.
CONFIG = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 600000000 }"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, body in (MIXING | SEPARATE).items():
        add_model(root, name, model_of(body), CONFIG)
    with Server(root) as server:
        yield server


def together(call, inputs=CLIENTS):
    with ThreadPoolExecutor(len(inputs)) as pool:
        return list(pool.map(call, inputs))


def batch_sizes(server, name):
    (stats,) = server.get(f"/v2/models/{name}/stats")["model_stats"]
    return {s["batch_size"]: s["compute_infer"]["count"] for s in stats["batch_stats"]}


def check_each_gets_its_own(server, name, body):
    model = model_of(body).model
    expected = [run_onnxruntime(Case(model, {"x": x}))[0] for x in CLIENTS]
    for call in (
        lambda x: server.infer({"x": x}, model=name)["y"],
        lambda x: server.infer_v2(name, {"x": x})["y"],
    ):
        for got, wanted in zip(together(call), expected):
            assert_same(got, wanted)


@pytest.mark.parametrize("name", MIXING)
def test_a_model_that_mixes_rows_runs_each_request_alone(server, name):
    check_each_gets_its_own(server, name, MIXING[name])
    assert batch_sizes(server, name) == {1: 4}
    assert server.log.count(f"model '{name}' version 1: requests run alone") == 1


@pytest.mark.parametrize("name", SEPARATE)
def test_a_model_that_keeps_rows_apart_is_batched(server, name):
    check_each_gets_its_own(server, name, SEPARATE[name])
    assert batch_sizes(server, name) == {2: 2}
    assert f"model '{name}' version 1: requests run alone" not in server.log


def test_only_the_outputs_asked_for_decide(serve, tmp_path):
    case = model_of("y = Neg(x) [across] z = Transpose(x)", outputs="y, z")
    server = serve(add_model(tmp_path, "m", case, CONFIG))
    for outputs, sizes in ((["y", "z"], {1: 2}), (["y"], {1: 2, 2: 1}), (["z"], {1: 4, 2: 1})):
        replies = together(lambda x, names=outputs: server.infer({"x": x}, outputs=names))
        for x, reply in zip(CLIENTS, replies):
            for name in outputs:
                assert_same(reply[name], -x if name == "y" else x.T)
        assert batch_sizes(server, "m") == sizes
    assert "output 'z' cannot be split by rows: its first axis is not the batch" in server.log


def test_each_shape_of_a_row_is_judged_by_itself(serve, tmp_path):
    case = model_of("t = Transpose(x) [deal] y = Reshape(t, dims)", width="W")
    server = serve(add_model(tmp_path, "m", case, CONFIG))
    for inputs, sizes in (([x[:, :1] for x in CLIENTS], {2: 1}), (CLIENTS, {1: 2, 2: 1})):
        for x, y in zip(inputs, together(lambda x: server.infer({"x": x})["y"], inputs)):
            assert_same(y, x)
        assert batch_sizes(server, "m") == sizes
    assert "Reshape in node 'deal' deals the elements of one row out to several" in server.log


def test_an_index_from_a_request_cannot_reach_the_next_row(serve, tmp_path):
    body = """first = Gather<axis=1>(x, i0) offset = Cast<to=7>(first) length = Gather(dims, i1)
        starts = Mul(numbers, length) at = Add(starts, offset) flat = Reshape(x, minus)
        y = Gather(flat, at)"""
    server = serve(add_model(tmp_path, "m", model_of(body), CONFIG))
    bodies = [{"inputs": {"x": x}} for x in ([[3, 0]], [[-1, 42]])]
    prying, honest = together(lambda body: server.request("POST", "/infer", body), bodies)
    assert (prying.status, honest.json()["outputs"]["y"]["data"]) == (400, [42])


def test_a_wrong_request_is_no_reason_to_stop_batching(serve, tmp_path):
    server = serve(add_model(tmp_path, "m", model_of("y = MatMul(x, w)", width="W"), CONFIG))
    for x in ([[1, 2, 3]], [1], [[[1, 2]]]):
        assert refused(server.infer, {"x": np.float32(x)}).status == 400
    together(lambda x: server.infer({"x": x}))
    assert batch_sizes(server, "m") == {2: 1}
    assert "run alone" not in server.log


def test_a_very_long_loop_runs_alone(serve, tmp_path):
    body = """trips = Constant<value_int=10000>()
        y = Loop<body = b (int64 i, bool c, float[N, 2] s) => (d, t) {
            d = Identity(c) t = Neg(s) }>(trips, "", x)"""
    server = serve(add_model(tmp_path, "m", model_of(body), CONFIG))
    assert_same(server.infer({"x": CLIENTS[0]})["y"], CLIENTS[0])
    assert "requests run alone" in server.log


def test_strings_are_batched(serve, tmp_path):
    g = Graph()
    word = g.input([["a"]], "x", shape=["N", 1])
    case = g.build(g.StringConcat(word, word, outputs="y"))
    server = serve(add_model(tmp_path, "m", case, CONFIG))
    replies = together(lambda x: server.post("/infer", {"inputs": {"x": [[x]]}}), ["ab", "c"])
    assert [reply["outputs"]["y"]["data"] for reply in replies] == [["abab"], ["cc"]]
    assert batch_sizes(server, "m") == {2: 1}


def random_chain(rng):
    """Moves the rows of [N, 2, 2] about, works along any axis, and ends in that shape again."""
    g = Graph()
    y = g.input(randn(1, 2, 2), "x", shape=["N", 2, 2])
    steps = [
        lambda axis: g.Transpose(y, perm=rng.permutation(3).tolist()),
        lambda axis: g.Reshape(y, np.roll([-1, 2, 2], axis)),
        lambda axis: g.Softmax(y, axis=axis),
        lambda axis: g.CumSum(y, axis),
        lambda axis: g.Slice(y, [-1], [-9999], [axis], [-1]),
        lambda axis: g.Sub(y, g.ReduceMax(y, [axis])),
        lambda axis: g.Concat(y, y, axis=axis),
    ]
    for _ in range(rng.integers(1, 5)):
        y = steps[rng.integers(len(steps))](int(rng.integers(3)))
    return g.build(g.Reshape(y, [-1, 2, 2], outputs="y"))


def test_company_never_changes_an_answer(serve, tmp_path):
    rng = np.random.default_rng(0)
    cases = {f"m{i}": random_chain(rng) for i in range(100)}
    for name, case in cases.items():
        add_model(tmp_path, name, case, CONFIG)
    server = serve(tmp_path)
    for name, case in cases.items():
        inputs = [randn(1, 2, 2), randn(1, 2, 2)]
        replies = together(lambda x, name=name: server.infer({"x": x}, model=name), inputs)
        for x, reply in zip(inputs, replies):
            assert_same(reply["y"], run_onnxruntime(Case(case.model, {"x": x}))[0])
    assert 20 < sum(batch_sizes(server, name) == {2: 1} for name in cases) < 80


@pytest.mark.parametrize(("axis", "sizes"), [(1, {2: 1}), (0, {1: 2})])
def test_a_row_as_long_as_the_trial_batch(serve, tmp_path, axis, sizes):
    case = model_of(f"y = ReduceMax<axes=[{axis}], keepdims=0>(x)", width=1009)
    server = serve(add_model(tmp_path, "m", case, CONFIG))
    inputs = [randn(1, 1009), randn(1, 1009)]
    for x, y in zip(inputs, together(lambda x: server.infer({"x": x})["y"], inputs)):
        assert_same(y, x.max(axis))
    assert batch_sizes(server, "m") == sizes
