"""Ensembles and models that run sequences, in Triton's layout."""

import re

import numpy as np

from support import ROOT
from support.models import Graph
from support.serving import add_model, scaler


def port(role, name, dims=(2,), dtype="FP32", more=""):
    return f'{role} {{ name: "{name}" data_type: TYPE_{dtype} dims: {list(dims)} {more} }}\n'


def step(model, inputs, outputs, version=-1):
    """In both maps the key is the member's tensor, and the value the ensemble's."""
    entries = [
        f'{field} {{ key: "{key}" value: "{value}" }}'
        for field, links in (("input_map", inputs), ("output_map", outputs))
        for key, value in links.items()
    ]
    return f'step {{ model_name: "{model}" model_version: {version} {" ".join(entries)} }}\n'


def ensemble_config(*steps, ports=None, batch=8):
    """By default from IN to OUT, both FP32 [rows, 2]. Step n is on line 3 + n."""
    ports = (ports or port("input", "IN") + port("output", "OUT")).replace("\n", " ")
    head = f'platform: "ensemble" max_batch_size: {batch}\n{ports}\n'
    return head + "ensemble_scheduling {\n" + "".join(steps) + "}"


def add_ensemble(root, name, *steps, **options):
    (root / name / "1").mkdir(parents=True, exist_ok=True)
    return add_model(root, name, {}, ensemble_config(*steps, **options))


def add_chain(root, name="chain"):
    """OUT = 6 * IN, through the models `double` and `triple`, which batch."""
    for member, factor in (("double", 2), ("triple", 3)):
        add_model(root, member, scaler(factor), "max_batch_size: 8 dynamic_batching {}")
    first = step("double", {"x": "IN"}, {"y": "half_way"})
    return add_ensemble(root, name, first, step("triple", {"x": "half_way"}, {"y": "OUT"}))


def accumulator():
    """y = new_sum = 2 * sum + x, for FP32 [rows, 2], so y tells the order of its inputs."""
    g = Graph()
    x, before = (g.input(np.zeros((1, 2), np.float32), n, shape=["rows", 2]) for n in ("x", "sum"))
    after = g.Add(g.Mul(before, 2.0), x, outputs="new_sum")
    return g.build(g.Identity(after, outputs="y"), after)


def accumulated(inputs):
    """What `accumulator` answers to each of a sequence's inputs."""
    total, answers = np.float32(0), []
    for x in inputs:
        answers.append(total := total * np.float32(2) + np.asarray(x, np.float32))
    return answers


def sequence_config(idle_s=60, initial="", strategy="oldest { max_candidate_sequences: 4 }"):
    return f"""max_batch_size: 8 {port("input", "x")} {port("output", "y")}
        sequence_batching {{ max_sequence_idle_microseconds: {int(idle_s * 1e6)} {strategy}
          state {{ input_name: "sum" output_name: "new_sum" data_type: TYPE_FP32 dims: 2
                   {initial} }}
        }}"""


def add_accumulator(root, name="accumulator", **options):
    return add_model(root, name, accumulator(), sequence_config(**options))


def add_documented(root, page, name, versions=None):
    """With the config that a page of the manual shows for it."""
    shown = re.search(
        rf"```pbtxt\n(# {name}/config.pbtxt\n.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL
    )
    return add_model(root, name, versions or {}, shown[1])
