"""A small network, and training in NumPy by central differences, to hold the daemon's to."""

import hashlib
import json
import struct

import numpy as np
import safetensors.numpy

from support.models import Graph, randn

SGD = {"name": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}
ADAMW = {"name": "adamw", "lr": 0.02, "betas": [0.8, 0.99], "eps": 1e-6, "weight_decay": 0.1}


class Network:
    """logits = tanh(x body.w + body.b) head.w' + head.b. Its head is a Gemm, as PyTorch's are."""

    def __init__(self, inputs=4, hidden=5, classes=3):
        shapes = {"body.w": (inputs, hidden), "body.b": (hidden,)}
        shapes |= {"head.w": (classes, hidden), "head.b": (classes,)}
        self.weights = {name: randn(*shape) / np.float32(2) for name, shape in shapes.items()}
        self.inputs = inputs

    def case(self, dtype=np.float32, batch="n"):
        g = Graph()
        for name, value in self.weights.items():
            g.const(value.astype(dtype), name)
        x = g.input(np.zeros((1, self.inputs), dtype), "x", [batch, self.inputs])
        hidden = g.Tanh(g.Add(g.MatMul(x, "body.w", name="first"), "body.b"), outputs="hidden")
        return g.build(g.Gemm(hidden, "head.w", "head.b", transB=1, name="last", outputs="logits"))

    def logits(self, x, own=None, scale=2):
        w = {name: np.float64(value) for name, value in (self.weights | (own or {})).items()}
        if "body.w.lora_A" in w:
            w["body.w"] = w["body.w"] + scale * w["body.w.lora_A"] @ w["body.w.lora_B"]
        if "head.w.lora_A" in w:
            w["head.w"] = w["head.w"] + scale * w["head.w.lora_B"] @ w["head.w.lora_A"]
        return np.tanh(x @ w["body.w"] + w["body.b"]) @ w["head.w"].T + w["head.b"]


def cross_entropy(logits, labels):
    labels = np.ravel(labels)
    rows = logits.reshape(len(labels), -1)[labels != -100]
    chosen = rows[np.arange(len(rows)), labels[labels != -100]]
    return np.mean(np.log(np.exp(rows).sum(1)) - chosen)


def differences(loss, weights):
    gradients = {name: np.zeros(value.shape) for name, value in weights.items()}
    for name, value in weights.items():
        for at in np.ndindex(value.shape):
            nudge = np.zeros(value.shape)
            nudge[at] = 1e-6
            ends = [loss(weights | {name: value + sign * nudge}) for sign in (1, -1)]
            gradients[name][at] = (ends[0] - ends[1]) / 2e-6
    return gradients


class Learner:
    def __init__(self, weights, optimizer):
        self.weights = {name: np.float64(value) for name, value in weights.items()}
        self.options, self.steps, self.losses = optimizer, 0, []
        self.moments = dict.fromkeys(weights, (0, 0))

    def update(self, gradients):
        o, self.steps = self.options, self.steps + 1
        norm = np.sqrt(sum(np.sum(np.square(g, dtype=float)) for g in gradients.values()))
        for name, w in self.weights.items():
            g = gradients[name] * min(1, o.get("clip_norm", np.inf) / (norm + 1e-6))
            mean, square = self.moments[name]
            if o["name"] == "sgd":
                mean = o.get("momentum", 0) * mean + g + o.get("weight_decay", 0) * w
                change = mean
            else:
                first, second = o.get("betas", (0.9, 0.999))
                mean, square = first * mean + (1 - first) * g, second * square + (1 - second) * g**2
                root = np.sqrt(square / (1 - second**self.steps)) + o.get("eps", 1e-8)
                change = mean / (1 - first**self.steps) / root + o.get("weight_decay", 0.01) * w
            self.weights[name], self.moments[name] = w - o["lr"] * change, (mean, square)

    def step(self, loss):
        self.losses.append(loss(self.weights))
        self.update(differences(loss, self.weights))


def assert_weights(got, want, tolerance=2e-5):
    assert sorted(got) == sorted(want)
    for name, value in want.items():
        np.testing.assert_allclose(got[name], value, rtol=0, atol=tolerance, err_msg=name)


def base_digest(weights):
    digest = hashlib.sha256()
    for name, value in sorted(weights.items()):
        digest.update(name.encode() + b"\0" + hashlib.sha256(value.tobytes()).digest())
    return digest.hexdigest()


def header_of(file):
    return json.loads(file[8 : 8 + struct.unpack_from("<Q", file)[0]])


def rewritten(file, tensors=None, **metadata):
    """The file with other tensors or metadata; None leaves one out."""
    tensors = safetensors.numpy.load(file) | (tensors or {})
    metadata = header_of(file)["__metadata__"] | metadata
    given = [{k: v for k, v in both.items() if v is not None} for both in (tensors, metadata)]
    return safetensors.numpy.save(*given)
