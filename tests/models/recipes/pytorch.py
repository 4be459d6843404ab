"""Both of PyTorch's exporters, and its autograd as an oracle."""

import torch

from models.catalog import Sample


class Calling(torch.nn.Module):
    """A module whose forward pass is function(inner, *inputs)."""

    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, *inputs):
        return self.function(self.inner, *inputs)


def tensors(feed):
    return tuple(torch.from_numpy(value) for value in feed.values())


def export(module, path, feeds, outputs, dynamic=None, dynamo=False, **options):
    """Traces with the last feed. `dynamic` maps inputs and outputs to {axis: name}."""
    names, dynamic = list(feeds[-1]), dynamic or {}
    if dynamo:
        shapes = tuple(dynamic.get(name) for name in names)
        if dynamic:
            options["dynamic_shapes"] = (shapes,) if isinstance(module, Calling) else shapes
        options |= {"external_data": False, "verbose": False}
    else:
        options |= {"dynamic_axes": dynamic, "opset_version": 17}
    torch.onnx.export(
        module.eval(),
        tensors(feeds[-1]),
        path,
        input_names=names,
        output_names=outputs,
        dynamo=dynamo,
        **options,
    )
    return Sample(feeds)


def record_gradients(sample, outputs, wrt):
    """`outputs` and `wrt` map ONNX names to the tensors of a forward pass on the first feed."""
    generator = torch.Generator().manual_seed(0)
    seeds = [torch.randn(value.shape, generator=generator) for value in outputs.values()]
    gradients = torch.autograd.grad(list(outputs.values()), list(wrt.values()), seeds)
    sample.seeds = {name: seed.numpy() for name, seed in zip(outputs, seeds)}
    sample.gradients = {name: value.numpy() for name, value in zip(wrt, gradients)}
    return sample


def record_input_gradient(sample, module, output, weights=False):
    """For a module of one input and one output; with `weights`, for its parameters too."""
    ((name, value),) = sample.feeds[0].items()
    x = torch.tensor(value, requires_grad=True)
    wrt = {name: x} | (dict(module.named_parameters()) if weights else {})
    return record_gradients(sample, {output: module(x)}, wrt)
