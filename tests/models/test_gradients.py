"""Real models give PyTorch's gradients."""

import numpy as np
import pytest

from models import catalog
from support.oracles import relative_error
from support.tensors import decode, decode_all, encode_all


def gradient_pairs(serve, name):
    sample = catalog.sample(name)
    server = serve(catalog.path(name))
    got = server.gradients(sample.feeds[0], sample.seeds, wrt=list(sample.gradients))
    return {value: (got[value], want) for value, want in sample.gradients.items()}


@pytest.mark.parametrize("name", ["bert", "vit_b16", "lstm", "small_cnn"])
def test_gradients_agree_with_autograd(serve, name):
    for value, (got, want) in gradient_pairs(serve, name).items():
        assert relative_error(got, want) < 1e-3, value


def test_resnet50_input_gradient_agrees_with_autograd(serve):
    """In the L2 norm and more loosely, since rounding flips a few ReLUs."""
    got, want = gradient_pairs(serve, "resnet50")["input"]
    assert np.linalg.norm(got - want) < 5e-2 * np.linalg.norm(want)


@pytest.mark.parametrize("name", ["resnet18", "small_cnn"])
def test_integrated_gradients_sum_to_the_change_of_the_output(serve, name):
    server = serve(catalog.path(name), timeout=900)
    pictures = catalog.sample(name).feeds[0]["input"]
    body = {"seeds": {"logits": {"index": "argmax"}}, "method": "integrated", "steps": 512}
    reply = server.post("/gradients", body | {"inputs": encode_all({"input": pictures})})
    logits = decode_all(reply["outputs"])["logits"]
    change = logits - server.infer({"input": np.zeros_like(pictures)})["logits"]
    change = np.take_along_axis(change, logits.argmax(1, keepdims=True), 1).sum(dtype=np.float64)
    total = decode(reply["gradients"]["input"]).sum(dtype=np.float64)
    assert total == pytest.approx(change, rel=0.02)
    assert reply["convergence_delta"] == pytest.approx(total - change, abs=1e-3 * abs(change))
