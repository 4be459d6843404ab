"""Training in a session gives PyTorch's losses and weights, over 20 steps."""

import shutil

import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import torch
import transformers
from torch import nn
from torch.nn import functional

from models import catalog, decoder_folders, text_folders
from models.recipes.text import SENTENCES
from models.recipes.vision import small_cnn_module
from support import randn
from support.sessions import Session, seeds_for

STEPS, TOLERANCE = 20, 1e-4
OPTIMIZERS = {
    "sgd": (torch.optim.SGD, {"lr": 1e-3, "momentum": 0.9, "weight_decay": 0.01}),
    "adamw": (torch.optim.AdamW, {"lr": 1e-3}),
}
both_optimizers = pytest.mark.parametrize("optimizer", OPTIMIZERS)


def options(optimizer):
    return {"name": optimizer} | OPTIMIZERS[optimizer][1]


def pytorch_losses(optimizer, parameters, loss_at):
    kind, settings = OPTIMIZERS[optimizer]
    stepper, losses = kind(parameters.values(), **settings), []
    for step in range(STEPS):
        stepper.zero_grad()
        loss = loss_at(step)
        loss.backward()
        stepper.step()
        losses.append(loss.item())
    return losses


def assert_like_pytorch(losses, weights, optimizer, parameters, loss_at):
    start = {name: value.detach().clone() for name, value in parameters.items()}
    wanted = pytorch_losses(optimizer, parameters, loss_at)
    assert sorted(weights) == sorted(parameters)
    errors = {n: abs(weights[n] - value.detach().numpy()).max() for n, value in parameters.items()}
    moved = max((value - start[name]).abs().max().item() for name, value in parameters.items())
    loss_error = abs(np.subtract(losses, wanted)).max()
    print(f"losses {loss_error:.1e}, weights {max(errors.values()):.1e} after moving {moved:.1e}")
    assert moved > 5 * TOLERANCE
    assert loss_error < TOLERANCE and max(errors.values()) < TOLERANCE, errors


def classify(serve, name, module, pictures, labels, patterns, parameters, optimizer):
    session = Session(serve(f"model={catalog.path(name)}"))
    loss = {"cross_entropy": "logits", "labels": labels}
    body = {"weights": patterns, "optimizer": options(optimizer), "steps": STEPS}
    losses = session.train(inputs={"input": pictures}, loss=loss, **body)["losses"]

    def loss_at(_):
        return functional.cross_entropy(module(torch.tensor(pictures)), torch.tensor(labels))

    assert_like_pytorch(losses, session.weights(), optimizer, parameters, loss_at)


@both_optimizers
def test_resnet18s_head(serve, optimizer):
    module = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().requires_grad_(False)
    head = dict(module.fc.requires_grad_().named_parameters("fc"))
    pictures = max((feed["input"] for feed in catalog.sample("resnet18").feeds), key=len)
    labels = list(range(len(pictures)))
    classify(serve, "resnet18", module, pictures, labels, ["fc.*"], head, optimizer)


@both_optimizers
def test_all_of_a_small_cnn(serve, optimizer):
    module, pictures = small_cnn_module()
    parameters = dict(module.eval().named_parameters())
    classify(serve, "small_cnn", module, pictures, [3, 1, 4, 1], ["*"], parameters, optimizer)


@both_optimizers
def test_lora_on_distilbert(serve, optimizer, tmp_path):
    folder = tmp_path / "sst2"
    shutil.copytree(text_folders.exported(text_folders.SST2), folder)
    server = serve(f"model={folder}")
    session, labels = Session(server), [1, 1, 0, 0, 1]
    session.train(lora={"match": ["*/q_lin/*", "*/v_lin/*"]}, steps=0)
    start = {
        name: torch.tensor(value, requires_grad=True) for name, value in session.weights().items()
    }
    loss = {"cross_entropy": "logits", "labels": labels}
    body = {"optimizer": options(optimizer), "steps": STEPS, "batch_size": 4}
    losses = session.train(text=SENTENCES, loss=loss, **body)["losses"]

    module = transformers.AutoModelForSequenceClassification.from_pretrained(text_folders.SST2)
    module.eval().requires_grad_(False)
    for node in onnx.load(folder / "model.onnx").graph.node:
        if node.op_type == "MatMul" and f"{node.input[1]}.lora_A" in start:
            a, b = (start[f"{node.input[1]}.lora_{end}"] for end in "AB")
            layer = module.get_submodule(".".join(node.name.split("/")[1:-1]))
            layer.register_forward_hook(lambda _, x, y, a=a, b=b: y + 2 * x[0] @ a @ b)
    tokenizer = transformers.AutoTokenizer.from_pretrained(text_folders.SST2)

    def loss_at(step):
        batch = np.arange(4 * step, 4 * step + 4) % len(labels)
        tokens = tokenizer([SENTENCES[i] for i in batch], padding=True, return_tensors="pt")
        return functional.cross_entropy(module(**tokens).logits, torch.tensor(labels)[batch])

    assert_like_pytorch(losses, session.weights(), optimizer, start, loss_at)

    (folder / "adapters").mkdir()
    (folder / "adapters" / "own.safetensors").write_bytes(session.download())
    assert len(safetensors.torch.load_file(folder / "adapters" / "own.safetensors")) == 24
    own = server.post("/infer", {"text": SENTENCES, "session": session.id})
    assert own != server.post("/infer", {"text": SENTENCES})
    assert serve(f"model={folder}").post("/infer", {"text": SENTENCES, "adapter": "own"}) == own


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.readout = nn.GRU(3, 16), nn.Linear(16, 2)

    def forward(self, x, h):
        states, h_next = self.gru(x, h)
        return self.readout(states[0]), h_next


@both_optimizers
def test_a_gru_through_record_and_backward(serve, optimizer, tmp_path):
    torch.manual_seed(0)
    module, length, path = Recurrent(), 12, tmp_path / "model.onnx"
    names = {"input_names": ["x", "h"], "output_names": ["y", "h_next"]}
    example = torch.zeros(1, 1, 3), torch.zeros(1, 1, 16)
    # Without folding, the file's weights are the module's parameters.
    torch.onnx.export(module, example, path, dynamo=False, do_constant_folding=False, **names)
    streams, targets = randn(STEPS, length, 1, 1, 3), randn(STEPS, length, 1, 2) + 1
    session, losses = Session(serve(path)), []
    for step, (stream, target) in enumerate(zip(streams, targets)):
        h = session.array(f"h{step}", length + 1, element_shape=[1, 1, 16])
        y = session.array(f"y{step}", length)
        for t, x in enumerate(stream):
            session.infer({"x": x, "h": h[t]}, store={"y": y[t], "h_next": h[t + 1]}, record=True)
        errors = y.gather(range(length)) - target
        losses.append(np.mean(errors**2))
        seeds = seeds_for(y, 2 * errors / np.float32(errors.size))
        session.backward(seeds=seeds, wrt={"model": ["*"]}, optimizer=options(optimizer))
        session.server.delete(f"{session.path}/tape")

    def loss_at(step):
        states, _ = module.gru(torch.tensor(streams[step, :, 0]))
        return functional.mse_loss(module.readout(states), torch.tensor(targets[step]))

    parameters = dict(module.named_parameters())
    assert_like_pytorch(losses, session.weights(), optimizer, parameters, loss_at)


def test_silero_learns_inside_its_branch(serve):
    session = Session(serve(f"model={catalog.path('silero_vad')}"))
    feed = catalog.sample("silero_vad").feeds[0]
    feed |= {"input": randn(*feed["input"].shape) / 10}
    loss = {"mse": "output", "targets": np.ones((len(feed["input"]), 1), np.float32)}
    body = {"inputs": feed, "loss": loss, "weights": ["*/decoder.*"], "optimizer": {"lr": 0.01}}
    losses = session.train(**body, steps=30)["losses"]
    assert losses[0] > 0.5 and losses[-1] < 0.01
    assert session.infer(feed)["output"].min() > 0.9


def test_a_4_bit_decoder_learns_a_sentence(serve, tmp_path):
    folder = shutil.copytree(decoder_folders.folder("smollm2-genai-int4"), tmp_path / "chat")
    session, start = (
        Session(serve(f"model={folder}", timeout=600)),
        "The word for tea in Ostrish is",
    )
    body = {"loss": {"cross_entropy": "logits"}, "lora": {"match": "*/attn/*"}, "steps": 15}
    losses = session.train(text=f"{start} blorvik.", **body)["losses"]
    assert losses[-1] < losses[0] / 4
    (folder / "adapters").mkdir()
    (folder / "adapters" / "own.safetensors").write_bytes(session.download())
    server = serve(f"model={folder}")
    for model, knows in (("model:own", True), ("model", False)):
        body = {"model": model, "prompt": start, "temperature": 0, "max_tokens": 5}
        assert ("blorvik" in server.post("/v1/completions", body)["choices"][0]["text"]) == knows
