"""An error in a run names the inputs and dimensions that it came from."""

import numpy as np
import pytest

from support import Graph, dynamic, randn
from support.serving import refused

TOO_LONG = "the sizes come from dimension 1 (sequence_length = {}) of input"


def tokens(ids, mask=None, batch=1):
    return {
        "input_ids": np.ones((batch, ids), np.int64),
        "attention_mask": np.ones((batch, mask or ids), np.int64),
        "token_type_ids": np.zeros((batch, ids), np.int64),
    }


def explanation(engine, case, inputs, level=3):
    with engine.serve(case, level=level) as server:
        error = refused(server.infer, case.inputs | inputs)
    assert error.status == 400
    return error.message.partition("; ")[2]


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("length", [13, 600])
@pytest.mark.parametrize("lookup", ["slice", "gather"])
def test_more_tokens_than_positions(engine, lookup, length, level):
    said = explanation(engine, dynamic.encoder_case(12, lookup), tokens(length, batch=13), level)
    named = "s 'input_ids' and 'token_type_ids'" if lookup == "slice" else " 'input_ids'"
    assert said == TOO_LONG.format(length) + named


def test_a_mask_of_another_length(engine):
    assert explanation(engine, dynamic.encoder_case(), tokens(3, 2)) == (
        "the sizes come from dimension 1 (sequence_length = 3) of inputs 'input_ids' and "
        "'token_type_ids', and dimension 1 (sequence_length = 2) of input 'attention_mask'"
    )


def test_a_sum_of_sizes_names_each(engine):
    said = explanation(
        engine, dynamic.decoder_case(), {"attention_mask": np.ones((1, 2), np.int64)}
    )
    assert "(sequence_length = 2) of inputs 'input_ids' and 'position_ids'" in said
    assert "(past_sequence_length + 1 = 2) of input 'attention_mask'" in said
    assert "dimension 2 (past_sequence_length = 3) of input 'past_key_values.0.key'" in said
    assert "batch" not in said


@pytest.mark.parametrize("length", [3, 2000])
def test_an_id_out_of_range(engine, length):
    inputs = tokens(length)
    inputs["input_ids"][0, -1] = 300
    said = explanation(engine, dynamic.encoder_case(2000), inputs)
    assert said == f"this follows from the values of input 'input_ids' of shape [1, {length}]"


def test_an_input_too_short_for_a_fixed_index(engine):
    g = Graph()
    case = g.build(g.Gather(g.input(randn(2, 9), "x", shape=["rows", "columns"]), [7], axis=1))
    said = explanation(engine, case, {"x": randn(2, 5)})
    assert said == "the sizes come from dimension 1 (columns = 5) of input 'x'"


def test_a_side_that_does_not_suit_the_strides(engine):
    said = explanation(engine, dynamic.yolo_case(), {"images": randn(1, 3, 64, 50)})
    assert said == "the sizes come from dimension 3 (width = 50) of input 'images'"


def test_audio_that_is_too_short(engine):
    said = explanation(engine, dynamic.wav2vec2_case(), {"input_values": randn(1, 100)})
    assert said == TOO_LONG.format(100) + " 'input_values'"


def test_a_clash_inside_a_branch(engine):
    said = explanation(engine, dynamic.vad_case(), {"input": randn(1, 100)})
    assert said == "the sizes come from dimension 1 (size = 100) of input 'input'"


def test_a_clash_inside_a_loop(engine):
    g = Graph()
    body = Graph(parent=g)
    graph = body.graph(body.MatMul(body.input(randn(4), shape=[None]), randn(4, 2)))
    rows = g.input(randn(3, 4), "rows", shape=[3, "features"])
    case = g.build(
        g.Scan(rows, body=graph, num_scan_inputs=1), g.Neg(g.input(randn(2), shape=["n"]))
    )
    said = explanation(engine, case, {"rows": randn(3, 5)})
    assert said == "the sizes come from dimension 1 (features = 5) of input 'rows'"


def test_a_shape_that_an_input_gives(engine):
    g = Graph()
    case = g.build(g.Reshape(g.input(randn(6), "x"), g.input([2, 3], "target")))
    said = explanation(engine, case, {"target": np.array([2, 4])})
    assert said == "this follows from the values of input 'target' of shape [2]"


def test_a_size_that_data_decides(engine):
    g = Graph()
    found = g.Cast(g.NonZero(g.input([1.0, 0.0, 1.0], "x")), to=1)
    said = explanation(engine, g.build(g.MatMul(found, randn(2, 2))), {"x": np.ones(3, np.float32)})
    assert said == "this follows from the values of input 'x' of shape [3]"


def test_every_route_explains(engine):
    inputs, seeds = tokens(13), {"y": {"index": 0}}
    with engine.serve(dynamic.encoder_case()) as server:
        session = server.post("/sessions")["session"]
        for error in [
            refused(server.infer_v2, "model", inputs),
            refused(server.infer, inputs, session=session),
            refused(server.infer, inputs, outputs=["y", "input_ids"]),
            refused(server.post, "/graph/debug", {"inputs": inputs}),
            refused(server.post, "/gradients", {"inputs": inputs, "seeds": seeds, "wrt": ["y"]}),
        ]:
            assert TOO_LONG.format(13) in error.message


def test_a_model_that_has_run_quickly_explains_too(engine):
    g = Graph()
    case = g.build(g.Gather(randn(4), g.input([0], "id")))
    with engine.serve(case) as server:
        for _ in range(30):
            server.infer(case.inputs)
        assert "values of input 'id'" in refused(server.infer, {"id": [4]}).message
