"""PyTorch's own attention, exported as the Attention operator, gives PyTorch's answers."""

import onnx
import pytest
import torch
from torch import nn

from support.oracles import relative_error

WIDTH, HEADS, LENGTH = 64, 4, 48


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, mask):
        q, k, v = self.project(self.norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        y = nn.functional.scaled_dot_product_attention(q, k, v, mask)
        return x + self.merge(y.transpose(1, 2).flatten(2))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Layer(), Layer()

    def forward(self, x, real):
        mask = real[:, None, None] & torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril()
        return self.second(self.first(x, mask), mask)


@pytest.fixture(scope="module")
def left_padded(tmp_path_factory):
    """The file, its inputs, the output, and the gradient of the output's sum."""
    torch.manual_seed(0)
    model, path = Decoder().eval(), tmp_path_factory.mktemp("decoder") / "model.onnx"
    x = torch.randn(3, LENGTH, WIDTH)
    real = torch.arange(LENGTH) >= torch.tensor([[0], [5], [LENGTH - 1]])
    torch.onnx.export(model, (x, real), path, dynamo=True, opset_version=23, output_names=["y"])
    assert [node.op_type for node in onnx.load(path).graph.node].count("Attention") == 2
    y = model(x.requires_grad_(), real)
    y.sum().backward()
    inputs = {"x": x.detach().numpy(), "real": real.numpy()}
    return path, inputs, y.detach().numpy(), x.grad.numpy()


@pytest.mark.parametrize("level", [0, 1, 2, 3])
def test_a_left_padded_batch_agrees_with_pytorch(serve, left_padded, level):
    path, inputs, y, dx = left_padded
    server = serve(path, "--opt-level", level)
    assert relative_error(server.infer(inputs)["y"], y) < 1e-5
    seeds = {"y": torch.ones(y.shape).numpy()}
    assert relative_error(server.gradients(inputs, seeds, wrt=["x"])["x"], dx) < 1e-5
