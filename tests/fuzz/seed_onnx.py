"""Writes the ONNX fuzzer's first inputs into a folder: the small models of the onnx package's own
tests, each also with its later inputs as weights, seeded random graphs, and decoders."""

import sys
import tempfile
from pathlib import Path

import onnx

from support.decoders import FORMS, decoder_folder
from support.random_graphs import RandomGraph

LARGEST = 12_000


def with_weights(model, data):
    for index, declared in list(enumerate(model.graph.input))[1:]:
        if declared.type.HasField("tensor_type") and (data / f"input_{index}.pb").exists():
            tensor = onnx.load_tensor(data / f"input_{index}.pb")
            tensor.name = declared.name
            model.graph.initializer.append(tensor)
    return model


def seeds():
    for path in sorted((Path(onnx.__file__).parent / "backend/test/data").glob("*/*/model.onnx")):
        if "expanded" not in path.parent.name and path.stat().st_size < LARGEST:
            yield onnx.load(path)
            yield with_weights(onnx.load(path), path.parent / "test_data_set_0")
    for seed in range(100):
        yield RandomGraph(seed).build().model
    with tempfile.TemporaryDirectory() as name:
        for form in FORMS:
            sizes = {"heads": 1, "kv_heads": 1, "head_size": 2, "layers": 1, "context": 16}
            yield onnx.load(
                decoder_folder(Path(name, form), attention=form, **sizes) / "model.onnx"
            )


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, model in enumerate(seeds()):
        if model.ByteSize() < LARGEST:
            (folder / str(number)).write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
