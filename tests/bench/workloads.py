"""The rows of the benchmark."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models import catalog

WARMUP_RUNS = 3
FAST, BFLOAT16 = "inferd:fast", "openvino:bf16"
ORT = ("ort",)
BOTH = ("ort", "openvino")
TRANSFORMER = ("ort", "ort:fused", "openvino")
ORT_TRANSFORMER = ("ort", "ort:fused")


def sample_feed(index):
    return lambda feeds: [feeds[index]]


def random_lengths(feeds):
    rng = np.random.default_rng(0)
    lengths = rng.integers(8, 257, WARMUP_RUNS + 80)
    return [{name: np.resize(ids, (1, n)) for name, ids in feeds[0].items()} for n in lengths]


def decode_steps(feeds):
    rng = np.random.default_rng(0)
    parts = [name for name in feeds[0] if name.startswith("past")]
    return [
        {
            "input_ids": np.array([[464]]),
            "attention_mask": np.ones((1, past + 1), np.int64),
            "position_ids": np.array([[past]]),
        }
        | dict.fromkeys(parts, rng.standard_normal((1, 12, past, 64), np.float32))
        for past in range(40, 40 + WARMUP_RUNS + 40)
    ]


@dataclass(frozen=True)
class Workload:
    """`target` is for the time of the fastest of `rivals` over ours; `shown` engines do not count.

    One feed is run again and again. Several are run once each, so that new shapes are paid for.
    Where the rival is inferd itself, `against` says what that runs. With a `fast_target`, the row
    is also timed at `--precision fast`.
    """

    key: str
    title: str
    model: str
    target: float
    rivals: tuple = BOTH
    shown: tuple = ()
    select: Callable = sample_feed(0)
    ours: str = "inferd"
    clients: int = 0
    against: str = ""
    fast_target: float = 0

    @property
    def rounding_engines(self):
        """They use other arithmetic than float32, so they have a table of their own."""
        has_bfloat16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
        return (FAST, *[BFLOAT16] * has_bfloat16) if self.fast_target else ()

    @property
    def is_quantized(self):
        return self.model.endswith("_int8")

    def model_for(self, variant):
        return self.model.removesuffix("_int8") if variant == "float" else self.model

    def feeds(self):
        return self.select(catalog.sample(self.model).feeds)


def plain(model, title, target, rivals=BOTH, **options):
    return Workload(model, title, model, target, rivals, **options)


def minilm(key, title, target, **options):
    return Workload(
        f"minilm_{key}", f"MiniLM-L6, {title}", "minilm", target, TRANSFORMER, **options
    )


def resnet50(key, title, target, rivals=BOTH, **options):
    return Workload(f"resnet50_{key}", f"ResNet-50, {title}", "resnet50", target, rivals, **options)


HEADLINE = "Float32 networks"
SECTIONS = {
    HEADLINE: [
        plain("resnet50", "ResNet-50", 1.3, fast_target=1.5),
        plain("resnet18", "ResNet-18", 1.7),
        plain("resnext50", "ResNeXt-50", 1),
        plain("regnet_y_400mf", "RegNetY-400MF", 1.1),
        plain("densenet121", "DenseNet-121", 1),
        plain("squeezenet", "SqueezeNet 1.1", 1),
        plain("shufflenet", "ShuffleNetV2", 1),
        plain("mobilenetv2", "MobileNetV2", 1.15, fast_target=1.25),
        plain("efficientnet_b0", "EfficientNet-B0", 1.3),
        plain("convnext_tiny", "ConvNeXt-Tiny", 1.1, fast_target=1.35),
        plain("swin_t", "Swin-T", 1.1, fast_target=1.3),
        plain("vit_b16", "ViT-B/16", 1.08, TRANSFORMER, fast_target=1.4),
        plain("dinov2_small", "DINOv2-small", 1, TRANSFORMER),
        minilm("16", "16 tokens", 1.35, select=sample_feed(1), fast_target=1.8),
        minilm("128", "128 tokens", 1.12, fast_target=1.45),
        minilm("random", "8 to 256 tokens at random", 1.1, select=random_lengths),
        plain("bert", "BERT-base, 128 tokens", 1, TRANSFORMER, fast_target=1.3),
        plain("distilbert_sst2", "DistilBERT SST-2, 128 tokens", 1, TRANSFORMER),
        plain("t5_encoder", "T5-small encoder, 128 tokens", 1, TRANSFORMER),
        plain("roformer", "RoFormer, heads of 48, 128 tokens", 1, TRANSFORMER),
        plain(
            "distilgpt2", "distilgpt2, steps at new lengths", 1, TRANSFORMER, select=decode_steps
        ),
        plain("whisper_tiny_encoder", "Whisper-tiny encoder", 1, TRANSFORMER),
    ],
    "Under load": [
        resnet50("clients", "8 clients", 1.2, ours="inferd:clients", clients=8),
        minilm("clients", "128 tokens, 8 clients", 1.1, ours="inferd:clients", clients=8),
    ],
    "Trees": [
        plain("random_forest", "random forest, 100 trees, 1,000 rows", 2, ORT),
        plain("xgboost_classifier", "XGBoost, 1,000 rows", 2, ORT),
        plain("lightgbm_classifier", "LightGBM, 1,000 rows", 2, ORT),
        plain("lightgbm_categorical", "LightGBM with categories, 2,000 rows", 2, ORT),
    ],
    "Narrow weights, and gradients": [
        plain("minilm_int8", "MiniLM-L6 int8, 128 tokens", 1, ORT_TRANSFORMER, shown=("openvino",)),
        Workload(
            "minilm_int8_gain",
            "MiniLM-L6 int8, 128 tokens",
            "minilm_int8",
            1.3,
            ("inferd:float",),
            against="the float32 model",
        ),
        plain("minilm_float16", "MiniLM-L6 float16, 128 tokens", 1.12, ORT),
        plain("minilm_o4", "MiniLM-L6 optimised to O4, 128 tokens", 1.12, ORT),
        resnet50(
            "gradient",
            "input gradient",
            1.3,
            ("pytorch", "pytorch:channels-last"),
            ours="inferd:gradient",
        ),
        resnet50(
            "gradient_cost",
            "input gradient",
            1 / 2.5,
            ("inferd:again",),
            against="the forward pass",
            ours="inferd:gradient",
        ),
    ],
    "Rarer operators, and small models": [
        plain("silero_vad", "silero-vad", 1),
        plain("detr", "DETR, 384x384", 1, ORT),
        plain("ssdlite", "SSDLite with NonMaxSuppression", 1, ORT),
        plain("piper", "Piper voice", 1, ORT),
        plain("lstm", "bidirectional LSTM", 1, ORT),
        plain("keras_crnn", "Keras CNN with LSTM and GRU", 1, ORT),
        plain("text_pipeline", "TF-IDF pipeline, 100 texts", 1, ORT),
    ],
    "Control": [
        Workload("control", "ResNet-18", "resnet18", 0, ("inferd:again",), against="itself"),
    ],
}
WORKLOADS = {workload.key: workload for rows in SECTIONS.values() for workload in rows}
