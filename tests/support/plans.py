"""Checks a model's results and tells which kernels gave them."""

from support.oracles import assert_same, run_onnxruntime


def planned_kernels(server, case):
    """Each step's kernel, for the shapes of the case's inputs."""
    shapes = [f"{name}:{'x'.join(map(str, x.shape))}" for name, x in case.inputs.items()]
    return [step["kernel"] for step in server.get("/graph/plan", shape=shapes)["steps"]]


def checked_kernels(engine, case, *flags, atol=2e-5, expected=None):
    """Holds level 3 to `expected`, or else to ONNX Runtime. Returns each step's kernel."""
    with engine.serve(case, *flags) as server:
        outputs = server.infer(case.inputs)
        steps = server.get("/graph/plan")["steps"]
    for name, want in zip(case.output_names, expected or run_onnxruntime(case), strict=True):
        assert_same(outputs[name], want, 1e-4, atol, f"output {name}")
    return [step["kernel"] for step in steps]
