"""Runs small models on inferd and checks the results."""

import itertools

import numpy as np

from support import differences
from support.client import ApiError
from support.models import node_case
from support.oracles import assert_same, run_onnxruntime, run_reference
from support.server import Server, StartupError

LEVELS = (0, 3)
_ORACLES = {"ort": run_onnxruntime, "reference": run_reference}
_CHECK_OPTIONS = ("oracle", "expected", "levels", "rtol", "atol")


class Engine:
    def __init__(self, folder):
        self._paths = (folder / str(i) / "model.onnx" for i in itertools.count())

    def save(self, case):
        return case.save(next(self._paths))

    def serve(self, case, *args, level=3, **options):
        """A Server of this one model, named "model", for a `with` block."""
        return Server(self.save(case), "--opt-level", level, *args, **options)

    def run(self, case, level=3, args=(), env=None):
        """The outputs, in order."""
        with self.serve(case, *args, level=level, env=env) as server:
            outputs = server.infer(case.inputs)
        return [outputs[name] for name in case.output_names]

    def check(self, case, oracle="ort", expected=None, levels=LEVELS, rtol=None, atol=None, **run):
        """Holds each level to `expected` (a list), or else to the oracle: "ort" or "reference"."""
        expected = _ORACLES[oracle](case) if expected is None else expected
        assert len(expected) == len(case.output_names)
        for level in levels:
            outputs = self.run(case, level, **run)
            for name, got, want in zip(case.output_names, outputs, expected):
                assert_same(got, want, rtol, atol, f"level {level}, output {name}")
        return outputs

    def check_op(self, op, *operands, **options):
        """check(node_case(...)), taking the keywords of both."""
        checking = {key: options.pop(key) for key in _CHECK_OPTIONS if key in options}
        return self.check(node_case(op, *operands, **options), **checking)

    def refusal(self, case, level=3):
        """The message with which the model is refused, at load or when it runs."""
        try:
            self.run(case, level)
        except (StartupError, ApiError) as error:
            return str(error)
        raise AssertionError("the model ran")

    def check_gradients(self, case, wrt=None, levels=LEVELS, tolerance=None, step=1e-6, probes=12):
        """Holds POST /gradients, with random seeds, to central differences through /infer.

        `wrt` names inputs and initializers, and defaults to the float inputs. A float32 model is
        compared with its float64 twin. A tensor of more than `probes` elements is probed along
        that many random directions. `tolerance` is a share of the largest gradient.
        """
        rng = np.random.default_rng(0)
        wrt = wrt or differences.float_inputs(case)
        assert wrt, "there is nothing to differentiate"
        twin = differences.float64_twin(case, wrt)
        with self.serve(twin, level=0) as server:
            weights = {
                name: rng.standard_normal(value.shape)
                for name, value in server.infer(twin.inputs).items()
                if isinstance(value, np.ndarray) and value.dtype.kind == "f"
            }

            def objective(inputs):
                outputs = server.infer(inputs)
                return sum(np.sum(outputs[name] * weight) for name, weight in weights.items())

            slopes = {
                name: [
                    (way, differences.slope(objective, twin.inputs, name, way, step))
                    for way in differences.directions(twin.inputs[name].shape, rng, probes)
                ]
                for name in wrt
            }
        for level in levels:
            with self.serve(case, level=level) as server:
                outputs = server.infer(case.inputs)
                seeds = {n: np.asarray(w, outputs[n].dtype) for n, w in weights.items()}
                gradients = server.gradients(case.inputs, seeds, wrt=list(wrt))
            for name in wrt:
                what, gradient = f"level {level}, gradient of {name}", gradients[name]
                assert gradient.shape == twin.inputs[name].shape, f"{what}: {gradient.shape}"
                got = np.array([np.sum(gradient * way) for way, _ in slopes[name]])
                want = np.array([slope for _, slope in slopes[name]])
                share = tolerance or (1e-6 if gradient.dtype == np.float64 else 1e-3)
                assert_same(got, want, 0, share * np.abs(want).max(initial=0.1), what)
        return gradients
