"""Tiny text models, in folders as Hugging Face's tools save them."""

import json
import string

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from support.models import Graph, randn
from support.oracles import OnnxRuntime

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
VOCABULARY = "the a cat dog sat on mat good bad film was very query passage ada lives in paris"
WORDS = VOCABULARY.split()
PIECES = [*SPECIAL, *WORDS, *string.ascii_lowercase[1:], *".,!?:"]
PIECES += [f"##{letter}" for letter in string.ascii_lowercase]
WIDTH, POSITIONS = 8, 32
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def tokenizer():
    vocabulary = {piece: number for number, piece in enumerate(PIECES)}
    made = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    made.add_special_tokens(SPECIAL)
    made.normalizer = normalizers.BertNormalizer()
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    made.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    made.decoder = decoders.WordPiece()
    return made


def encoder(head=None, shape=("batch", "tokens"), dtype=np.int64):
    """One layer of masked attention. `head` makes the output of the graph and the states."""
    g = Graph()
    example = np.ones([size if isinstance(size, int) else 2 for size in shape], dtype)
    ids, mask, types = (
        g.input(example, name, shape) for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    words = g.Gather(randn(len(PIECES), WIDTH), ids, outputs="words")
    positions = g.Slice(randn(POSITIONS, WIDTH), [0], g.Shape(ids, start=1), [0])
    x = g.Add(g.Add(words, positions), g.Gather(randn(2, WIDTH), types))
    hidden = g.Mul(g.Sub(g.Unsqueeze(g.Cast(mask, to=1), [1]), 1.0), 1e9)
    scores = g.MatMul(g.MatMul(x, randn(WIDTH, WIDTH) / 8), g.Transpose(x, perm=[0, 2, 1]))
    x = g.Add(x, g.MatMul(g.Softmax(g.Add(scores, hidden), axis=-1), x))
    states = g.Tanh(g.MatMul(x, randn(WIDTH, WIDTH) / 4), outputs="last_hidden_state")
    return g.build(head(g, states) if head else states)


def scoring(classes):
    return lambda g, states: g.MatMul(
        g.Gather(states, np.int64(0), axis=1), randn(WIDTH, classes), outputs="logits"
    )


def tagging(g, states):
    return g.MatMul(states, randn(WIDTH, len(TAGS)) * 2, outputs="logits")


def write_files(folder, files):
    """What is neither text nor bytes is written as JSON."""
    for name, content in files.items():
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def text_folder(folder, case, files=None, **config):
    case.save(folder / "onnx" / "model.onnx")
    config = {"max_position_embeddings": POSITIONS} | config
    usual = {"tokenizer.json": tokenizer().to_str(), "config.json": config}
    return write_files(folder, usual | (files or {}))


def embedder(folder, files=None):
    return text_folder(folder, encoder(), files, architectures=["BertModel"])


def classifier(folder, labels=("bad", "so-so", "good"), files=None, **config):
    """With one label it is a reranker."""
    config |= {"architectures": ["BertForSequenceClassification"]}
    case = encoder(scoring(len(labels)))
    return text_folder(folder, case, files, id2label=dict(enumerate(labels)), **config)


def tagger(folder):
    config = {"architectures": ["BertForTokenClassification"], "id2label": dict(enumerate(TAGS))}
    return text_folder(folder, encoder(tagging), **config)


def encode(text, max_length=POSITIONS):
    """A text or a pair."""
    encoding = tokenizer()
    encoding.enable_truncation(max_length)
    return encoding.encode(*([text] if isinstance(text, str) else text))


def expected_output(folder, text, max_length=POSITIONS):
    """ONNX Runtime's, without the batch axis."""
    tokens = encode(text, max_length)
    rows = {"input_ids": tokens.ids, "token_type_ids": tokens.type_ids}
    rows["attention_mask"] = tokens.attention_mask
    oracle = OnnxRuntime(str(folder / "onnx" / "model.onnx"))
    return oracle.run({name: np.array([row]) for name, row in rows.items()})[0][0]


def unit(vector):
    return vector / np.linalg.norm(vector)


def expected_embedding(folder, text, max_length=POSITIONS):
    return unit(expected_output(folder, text, max_length).mean(0))


def softmax(logits):
    terms = np.exp(logits - logits.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)
