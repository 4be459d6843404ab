"""Pretrained models at --precision fast, on real texts and photographs."""

import numpy as np
import pytest

from models import catalog


@pytest.mark.parametrize("name", ["minilm", "bert", "vit_b16", "resnet50"])
def test_fast_is_within_2e_3_of_exact(serve, name):
    exact, fast = (serve(catalog.path(name), "--precision", mode) for mode in ("exact", "fast"))
    errors = [
        np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
        for feed in catalog.sample(name).feeds
        for got, wanted in zip(fast.infer(feed).values(), exact.infer(feed).values(), strict=True)
    ]
    print(f"{name}: at most {max(errors):.1e}")
    assert 0 < max(errors) < 2e-3
