"""Runs the backend test cases of the installed onnx package through a real server."""

import argparse
import multiprocessing
import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from support import ROOT, ApiError, Server, StartupError, assert_same
from support.tensors import V2_DTYPES, datatype_of

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
KNOWN_FAILURES = Path(__file__).with_name("known_failures.txt")
REQUIRED_PASSES = 1650
RTOL, ATOL = 1e-3, 1e-6
BF16_RTOL = 2**-6  # two steps of the type, as onnx's own runner allows
V2_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in V2_DTYPES.values()}
READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def read_values(folder, stem, declarations):
    values = {}
    for i, declared in enumerate(declarations):
        message, convert = READERS[declared.type.WhichOneof("value")]
        raw = (folder / "test_data_set_0" / f"{stem}_{i}.pb").read_bytes()
        values[declared.name] = convert(message.FromString(raw))
    return values


def attempt(folder, graph, counted, level):
    weights = {weight.name for weight in graph.initializer}
    inputs = read_values(folder, "input", [i for i in graph.input if i.name not in weights])
    with Server(folder / "model.onnx", "--opt-level", level, "--verify-ir", timeout=60) as server:
        outputs = server.infer_v2("model", inputs) if counted else server.infer(inputs)
    for name, want in read_values(folder, "output", graph.output).items():
        is_bf16 = hasattr(want, "dtype") and datatype_of(want) == "BF16"
        assert_same(outputs[name], want, BF16_RTOL if is_bf16 else RTOL, ATOL, name)


def run_case(job):
    """Returns whether the case has only /v2 types, and why it fails at each level where it does."""
    folder, levels = job
    graph = onnx.load(folder / "model.onnx").graph
    counted = all(v.type.tensor_type.elem_type in V2_TYPES for v in (*graph.input, *graph.output))
    reasons = {}
    for level in levels:
        try:
            attempt(folder, graph, counted, level)
        except (AssertionError, ApiError, StartupError) as error:
            lines = [line for line in str(error).splitlines() if " info " not in line]
            reasons[level] = " ".join(" ".join(lines).replace(str(folder), "").split())[:400]
        except Exception as error:
            reasons[level] = repr(error)
    return counted, reasons


def case_name(folder):
    name = folder.name.removeprefix("test_")
    return name if folder.parent.name == "node" else f"{folder.parent.name}/{name}"


def known_failures():
    lines = (line for line in KNOWN_FAILURES.read_text().splitlines() if line and line[0] != "#")
    return dict(line.split(": ", 1) for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default="", help="a regular expression for their names")
    parser.add_argument("--levels", type=int, nargs="+", default=[0, 3])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    every = {case_name(file.parent): file.parent for file in sorted(DATA.glob("*/*/model.onnx"))}
    chosen = {name: folder for name, folder in every.items() if re.search(args.cases, name)}
    if not chosen:
        return f"no case matches '{args.cases}'"
    known = known_failures()
    problems = [f"{name} is listed, but is no case" for name in known.keys() - every.keys()]
    results, unlisted = [], 0
    with multiprocessing.Pool(args.jobs) as pool:
        jobs = [(folder, args.levels) for folder in chosen.values()]
        for name, (counted, reasons) in zip(chosen, pool.imap(run_case, jobs, 4)):
            results.append((counted, reasons))
            if reasons and name not in known:
                unlisted += 1
                print(f"FAIL {name} at level {list(reasons)}: {next(iter(reasons.values()))}")
            elif reasons:
                print(f"known {name}: {known[name]}")
            elif name in known:
                problems.append(f"{name} passes: take it out of {KNOWN_FAILURES.name}")

    for level in args.levels:
        v2 = [level not in reasons for counted, reasons in results if counted]
        other = [level not in reasons for counted, reasons in results if not counted]
        print(
            f"level {level}: {sum(v2)} of {len(v2)} cases with /v2 types pass, "
            f"and {sum(other)} of {len(other)} others"
        )
        if not args.cases and sum(v2) < REQUIRED_PASSES:
            problems.append(f"level {level} passes fewer than {REQUIRED_PASSES}")
        score = f"{sum(v2):,} of the {len(v2):,}"
        if not args.cases and score not in (ROOT / "README.md").read_text():
            problems.append(f"README.md should say that {score} cases pass")
    if unlisted:
        problems.append(f"{unlisted} failures are not in {KNOWN_FAILURES.name}")
    return "\n".join(problems) or None


if __name__ == "__main__":
    sys.exit(main())
