"""POST /explain on real models, against Captum."""

import numpy as np
import pytest
import torch
import transformers
from captum.attr import IntegratedGradients, LayerGradCam, LayerIntegratedGradients, Saliency

from models import image_folders, photographs, text_folders
from models.image_folders import RESNET, VIT
from models.text_folders import RERANKER, SST2
from support import Server, decode
from support.pictures import saved, seen, send

TOLERANCE = 1e-3
TEXTS = {
    SST2: [
        "a dull, lifeless film",
        "It's not what I hoped for, yet the café scenes are unforgettably charming.",
        "The plot wanders, the jokes fall flat and the ending is rushed. " * 4 + "I loved it.",
    ],
    RERANKER: [["How many people live in Berlin?", "Berlin has 3.5 million inhabitants."]],
}


def check(name, found, expected, tolerance=TOLERANCE):
    """Both outright, and as a share of the largest attribution."""
    error, largest = np.abs(found - expected).max(), np.abs(expected).max()
    print(f"{name}: off by {error:.1e}, which is {error / largest:.1e} of the largest")
    assert found.shape == expected.shape
    assert error <= tolerance * min(largest, 1)


@pytest.mark.parametrize("repository", TEXTS)
def test_words(serve, repository):
    server = serve(f"m={text_folders.exported(repository)}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    module = transformers.AutoModelForSequenceClassification.from_pretrained(repository).eval()
    results = server.post("/explain", {"text": TEXTS[repository]})["results"]
    for text, result in zip(TEXTS[repository], results, strict=True):
        inputs = tokenizer([text], return_tensors="pt", return_special_tokens_mask=True)
        ids, is_word = inputs.pop("input_ids"), inputs.pop("special_tokens_mask") == 0

        def logits(ids, rest=inputs):
            return module(ids, **{k: v.expand_as(ids) for k, v in rest.items()}).logits

        target = int(logits(ids).argmax())
        shares, delta = LayerIntegratedGradients(logits, module.get_input_embeddings()).attribute(
            ids,
            ids.masked_fill(is_word, tokenizer.pad_token_id),
            target=target,
            n_steps=32,
            method="riemann_middle",
            return_convergence_delta=True,
        )
        assert result["label"] == module.config.id2label[target]
        found = np.array([token["attribution"] for token in result["tokens"]])
        check(f"{len(found)} tokens", found, shares.sum(-1)[is_word].detach().numpy())
        assert result["convergence_delta"] == pytest.approx(float(delta), abs=TOLERANCE)


class Classifier:
    def __init__(self, server, repository):
        self.server = server
        self.module = transformers.AutoModelForImageClassification.from_pretrained(repository)
        self.module.eval().requires_grad_(False)

    def logits(self, pixels):
        return self.module(pixels).logits

    def explain(self, name, **fields):
        """The daemon's method and heat map, then the pixels and the class that they are of."""
        file = saved(photographs.original(name))
        reply = send(self.server, file, route="/explain", encoding="b64", **fields)
        (result,) = reply["results"]
        pixels = seen(
            self.server, file, name=self.server.get("/models")["models"][0]["inputs"][0]["name"]
        )
        pixels = torch.tensor(pixels, requires_grad=True)
        target = fields.get("target", int(self.logits(pixels).argmax()))
        assert result["label"] == self.module.config.id2label[target]
        return reply["method"], decode(result["heatmap"]), pixels, target


@pytest.fixture(scope="module")
def resnet():
    with Server(f"m={image_folders.folder(RESNET)}") as server:
        yield Classifier(server, RESNET)


@pytest.mark.parametrize(
    ("name", "fields"), [("chelsea", {}), ("coffee", {}), ("astronaut", {"target": 812})]
)
def test_gradcam(resnet, name, fields):
    method, heat, pixels, target = resnet.explain(name, **fields)
    cam = LayerGradCam(resnet.logits, resnet.module.resnet.encoder.stages[-1])
    assert method == "gradcam"
    check(name, heat, cam.attribute(pixels, target, relu_attributions=True)[0, 0].detach().numpy())


def saliency(model, pixels, target):
    return Saliency(model.logits).attribute(pixels, target)[0].amax(0).numpy()


def integrated(model, pixels, target):
    shares = IntegratedGradients(model.logits).attribute(
        pixels, target=target, n_steps=4, method="riemann_middle", internal_batch_size=1
    )
    return shares[0].sum(0).detach().numpy()


def test_pixels_of_a_transformer(serve):
    vit = Classifier(serve(f"m={image_folders.folder(VIT)}"), VIT)
    method, heat, *asked = vit.explain("chelsea")
    assert method == "saliency"
    check("saliency", heat, saliency(vit, *asked))
    _, heat, *asked = vit.explain("chelsea", method="integrated", steps=4)
    check("integrated", heat, integrated(vit, *asked))


@pytest.mark.parametrize(("oracle", "fields"), [(saliency, {}), (integrated, {"steps": 4})])
def test_pixels_of_a_resnet(resnet, oracle, fields):
    """A last bit can switch a ReLU, so these have the bound of ResNet-50's plain gradient."""
    _, heat, *asked = resnet.explain("chelsea", method=oracle.__name__, **fields)
    expected = oracle(resnet, *asked)
    error = np.linalg.norm(heat - expected) / np.linalg.norm(expected)
    print(f"{oracle.__name__}: off by {error:.1e} in relative L2")
    assert error <= 5e-2
