"""Usage: ENGINE WORKLOAD THREADS. Loads a rival, and answers each line of JSON that it reads.

Each engine returns `streams` functions that may run at once, sharing `threads` between them.
"""

import json
import pickle
import sys
from pathlib import Path

from bench import timing
from bench.workloads import WORKLOADS
from models import catalog
from support.oracles import as_tensor, import_onnxruntime


def fused_file(path):
    """What ONNX Runtime's offline transformer optimiser makes of the file."""
    fused = path.with_suffix(f".fused-{import_onnxruntime().__version__}.onnx")
    if not fused.exists():
        from onnxruntime.transformers.optimizer import optimize_model

        kinds = {"distilgpt2": "gpt2", "vit_b16": "vit", "dinov2_small": "vit", "t5_encoder": "t5"}
        optimize_model(str(path), kinds.get(path.stem, "bert")).save_model_to_file(str(fused))
    return fused


def ort(path, variant, fixed, threads, streams):
    onnxruntime = import_onnxruntime()
    path = fused_file(path) if variant == "fused" else path
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads // streams
    options.log_severity_level = 4
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    if fixed:
        for declared in onnxruntime.InferenceSession(path, options).get_inputs():
            for dimension, size in zip(declared.shape, fixed[declared.name].shape):
                if isinstance(dimension, str):
                    options.add_free_dimension_override_by_name(dimension, size)
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return [lambda feed: session.run(names, feed)] * streams


def openvino(path, variant, fixed, threads, streams):
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if fixed:
        model.reshape({name: list(value.shape) for name, value in fixed.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": variant or "f32",
        "KV_CACHE_PRECISION": "f32",
        "PERFORMANCE_HINT": "LATENCY" if streams == 1 else "THROUGHPUT",
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": str(streams),
        "ENABLE_HYPER_THREADING": True,  # or it may use fewer threads than it is given
    }
    compiled = core.compile_model(model, "CPU", settings)
    requests = [compiled.create_infer_request() for _ in range(streams)]
    return [
        lambda feed, r=r: r.infer(feed, share_inputs=True, share_outputs=True).to_tuple()
        for r in requests
    ]


def pytorch(path, variant, fixed, threads, streams):
    """The input gradient of ResNet-50, in eager mode."""
    import timm
    import torch

    torch.set_num_threads(threads)
    layout = torch.channels_last if variant else torch.contiguous_format
    module = timm.create_model("resnet50.a1_in1k", pretrained=True).eval().requires_grad_(False)
    module.to(memory_format=layout)

    def run(feed):
        x = torch.from_numpy(feed["input"]).contiguous(memory_format=layout).requires_grad_()
        return torch.autograd.grad(module(x).max(), x)

    return [run]


def main(engine, key, threads):
    workload, threads = WORKLOADS[key], int(threads)
    name, _, variant = engine.partition(":")
    feeds = workload.feeds()
    runs = {"ort": ort, "openvino": openvino, "pytorch": pytorch}[name](
        catalog.for_rivals(catalog.path(workload.model)),
        variant,
        feeds[0] if len(feeds) == 1 else None,
        threads,
        threads if workload.clients else 1,
    )
    for question in map(json.loads, sys.stdin):
        result = None
        if "outputs_to" in question:
            outputs = [as_tensor(output) for output in runs[0](feeds[0])]
            Path(question["outputs_to"]).write_bytes(pickle.dumps(outputs))
        elif workload.clients:
            result = timing.throughput(runs, feeds[0], question["seconds"])
        else:
            result = timing.latency(runs[0], feeds, question["seconds"])
        print(json.dumps({"latency_us": result}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
