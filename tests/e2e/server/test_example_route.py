"""The inputs that `inferd bench` and the page make up."""

import json
import re

import numpy as np
import pytest

from support import Graph, dynamic, randn, run_inferd
from support.serving import refused


def bench(engine, case, *args):
    done = run_inferd(
        "bench", engine.save(case), "--runs", 1, "--warmup", 0, "--seconds", 0.01, *args
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def shapes(engine, case, *args):
    """Those that the model has run with."""
    lines = re.findall(r"^input +(\S+) (\[.*\])$", bench(engine, case, *args), re.M)
    return {name: json.loads(shape) for name, shape in lines}


def examples(server, **query):
    return {
        each.pop("name"): each for each in server.get("/models/model/example", **query)["inputs"]
    }


@pytest.mark.parametrize(("strides", "side"), [(5, 224), (6, 256)])
@pytest.mark.parametrize("names", [("batch", "height", "width"), (None,) * 3])
def test_an_images_sides_suit_its_strides(engine, strides, side, names):
    assert shapes(engine, dynamic.yolo_case(strides, names)) == {"images": [1, 3, side, side]}


@pytest.mark.parametrize("name", [None, "?"])
def test_an_image_is_not_one_pixel_though_that_fits(engine, name):
    assert shapes(engine, dynamic.detector_case(name)) == {"x": [1, 3, 224, 224]}


def test_channels_and_one_side_are_found(engine):
    g = Graph()
    lines = g.Conv(
        g.input(randn(1, 1, 48, 9), "x", shape=[None] * 4), randn(2, 1, 3, 3), strides=[24, 1]
    )
    case = g.build(g.MatMul(g.Transpose(lines, perm=[0, 1, 3, 2]), randn(2, 5)))
    assert shapes(engine, case) == {"x": [1, 1, 48, 224]}


def test_audio_is_long_enough(engine):
    assert shapes(engine, dynamic.wav2vec2_case()) == {"input_values": [1, 16000]}


@pytest.mark.parametrize(("rate", "samples"), [("sr", 576), ("sr", 1234), ("hertz", 512)])
def test_a_sample_rate_chooses_the_branch_that_the_audio_must_fit(engine, rate, samples):
    case = dynamic.vad_case(rate, samples)
    assert shapes(engine, case) == {"input": [1, samples], "state": [2, 1, 4], rate: []}


@pytest.mark.parametrize(
    "names",
    [(), ("total_sequence_length",), (None, None), ("all", "old", "visible")],
    ids=["formula", "total", "unnamed", "unusual"],
)
def test_a_decoders_mask_covers_the_past_and_the_new(engine, names):
    ids, mask, positions, *caches = shapes(engine, dynamic.decoder_case(*names)).values()
    assert ids == positions == [1, 32]
    assert caches == [[1, 1, 16, 4]] * 2
    assert mask == [1, 48]


@pytest.mark.parametrize(
    ("given", "new", "past"),
    [("input_ids:2x1", 1, 16), ("past_key_values.1.key:2x1x0x4", 32, 0)],
)
def test_the_other_shapes_follow_one_that_is_given(engine, given, new, past):
    found = shapes(engine, dynamic.decoder_case(), "--shape", given)
    assert found["attention_mask"] == [2, past + new]
    assert (found["position_ids"], found["past_key_values.0.key"]) == ([2, new], [2, 1, past, 4])


@pytest.mark.parametrize("lookup", ["slice", "gather"])
def test_tokens_and_their_types_fit_their_tables(engine, lookup):
    found = shapes(engine, dynamic.encoder_case(12, lookup))
    assert list(found.values()) == [[1, 12]] * 3


@pytest.mark.parametrize("seed", range(8))
def test_any_size_that_the_weights_ask_for_is_found(engine, seed):
    features, extra = np.random.default_rng(seed).integers(2, 900, 2).tolist()
    g = Graph()
    x = g.Concat(g.input(randn(1, features), "x", shape=[None, None]), randn(1, extra), axis=1)
    assert shapes(engine, g.build(g.MatMul(x, randn(features + extra, 2)))) == {"x": [1, features]}


def test_the_route_gives_the_commands_shapes_and_says_what_to_fill_them_with(engine):
    case = dynamic.decoder_case()
    with engine.serve(case, "--disable", "graph") as server:
        found = examples(server)
        assert examples(server, shape="input_ids:1x1")["attention_mask"]["shape"] == [1, 17]
        assert "did you mean 'input_ids'" in refused(examples, server, shape="input_id:1x1").message
        assert "cannot have shape" in refused(examples, server, shape="input_ids:1").message
        assert refused(examples, server, shape=f"input_ids:1x{2**48}", version=2).status == 404
        assert "too large" in refused(examples, server, shape=f"input_ids:1x{2**48}").message
    timed = json.loads(bench(engine, case, "--json"))["shapes"]
    assert {name: each.pop("shape") for name, each in found.items()} == timed
    assert found["input_ids"] == {"low": 3, "high": 8, "counts": False}
    assert found["attention_mask"] == {"low": 1, "high": 1, "counts": False}
    assert found["position_ids"] == {"low": 16, "high": 63, "counts": True}


def test_a_model_that_nothing_fits_asks_for_shapes(engine):
    g = Graph()
    x = g.input(randn(1, 2), "x", shape=[1, "n"])
    case = g.build(g.MatMul(x, randn(2, 2)), g.MatMul(x, randn(3, 2)))
    done = run_inferd("bench", engine.save(case))
    assert (done.returncode, "give --shape" in done.stderr) == (1, True)


@pytest.mark.parametrize(("flags", "value"), [((), 424242), (("--disable", "graph"), 1)])
def test_a_constant_is_quoted_only_while_the_graph_is_shown(engine, flags, value):
    g = Graph()
    case = g.build(g.Equal(g.input(np.int64([0]), "code"), np.int64([424242])))
    with engine.serve(case, *flags) as server:
        code = examples(server)["code"]
    assert (code["low"], code["high"]) == (value, value)
