"""Speech models, fed with what the Piper voice says. The LSTM has random weights."""

import importlib.metadata
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import scipy.signal
import torch
import transformers
from huggingface_hub import hf_hub_download

from models import catalog
from models.catalog import Sample
from models.recipes.hub import download
from models.recipes.pytorch import Calling, export, record_gradients

VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
PHONEMES = "ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚ."
VOICE_RATE, RATE = 22050, 16000


def speech():
    (waveform,) = catalog.sample("piper").expected[0].values()
    return scipy.signal.resample_poly(waveform.ravel(), RATE, VOICE_RATE).astype(np.float32)


def piper(path):
    download(*VOICE, path)
    config = json.loads(Path(hf_hub_download(VOICE[0], VOICE[1] + ".json")).read_text())
    ids = [config["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]
    feed = {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array([0, 1, 0], np.float32),  # noise, length, noise of the durations
    }
    return Sample([feed])


def whisper_tiny_encoder(path):
    repository = "openai/whisper-tiny"
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(repository)
    features = extractor(speech(), sampling_rate=RATE, return_tensors="np")["input_features"]
    inner = transformers.WhisperModel.from_pretrained(repository).encoder
    module = Calling(inner, lambda m, x: m(x).last_hidden_state)
    return export(module, path, [{"input_features": features}], ["last_hidden_state"], dynamo=True)


def silero_vad(path):
    """The feeds are consecutive windows of silence and then speech, each with a zero state."""
    package = importlib.metadata.distribution("silero-vad")
    shutil.copyfile(package.locate_file("silero_vad/data/silero_vad.onnx"), path)
    context, window = 64, 512
    audio = np.concatenate([np.zeros(context + 4 * window, np.float32), speech()])
    fixed = {"state": np.zeros((2, 1, 128), np.float32), "sr": np.array(RATE)}
    starts = range(0, 32 * window, window)
    return Sample([{"input": audio[None, at : at + context + window]} | fixed for at in starts])


def lstm(path):
    torch.manual_seed(0)
    inner = torch.nn.LSTM(40, 96, num_layers=2, bidirectional=True, batch_first=True)
    module = Calling(inner, lambda m, x: m(x)[0])
    x = torch.randn(3, 25, 40, requires_grad=True)
    axes = {0: "batch", 1: "time"}
    feeds = [{"input": x.detach().numpy()}]
    sample = export(module, path, feeds, ["output"], {"input": axes, "output": axes})
    record_gradients(sample, {"output": module(x)}, {"input": x, **dict(inner.named_parameters())})
    by_parameter = sample.gradients

    def in_file_layout(kind, layer):
        """Directions stacked, and the gates from PyTorch's order (ifgo) into ONNX's (iofg)."""
        both = [by_parameter[f"{kind}_l{layer}{suffix}"] for suffix in ("", "_reverse")]
        gates = np.split(np.stack(both), 4, axis=1)
        return np.concatenate([gates[i] for i in (0, 3, 1, 2)], axis=1)

    sample.gradients = {"input": by_parameter["input"]}
    for layer, node in enumerate(n for n in onnx.load(path).graph.node if n.op_type == "LSTM"):
        biases = [in_file_layout(kind, layer) for kind in ("bias_ih", "bias_hh")]
        sample.gradients[node.input[1]] = in_file_layout("weight_ih", layer)
        sample.gradients[node.input[2]] = in_file_layout("weight_hh", layer)
        sample.gradients[node.input[3]] = np.concatenate(biases, axis=1)
    return sample
