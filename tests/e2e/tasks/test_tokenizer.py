"""Every component of tokenizer.json against the library, on small tokenizers trained here."""

import base64
import functools
import json
import re
import struct

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import decoders as d
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p
from tokenizers import processors as post

from support.tokenizing import (
    BYTE_TOKENS,
    SAMPLES,
    Ours,
    Refused,
    byte_fallback_tokenizer,
    check_decoding,
    check_encoding,
    check_options,
    random_texts,
)

SPECIALS = ["<unk>", "<s>", "</s>"]
ADDED = [
    AddedToken("<mask>", lstrip=True, special=True),
    AddedToken("<end>", rstrip=True, normalized=False),
    AddedToken("<end>>", normalized=False),
    AddedToken("fox", single_word=True),
    AddedToken("Héllo", normalized=True, lstrip=True),
]
# Latin, marks and jamo, which no recent Unicode has changed. tests/models has all the rest.
OLD_BLOCKS = [(0, 0x7F), (0x80, 0x17F), (0x300, 0x36F), (0x1100, 0x11FF)]
TEXTS = random_texts(1, 120, SPECIALS + [token.content for token in ADDED], OLD_BLOCKS)

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def charsmap(mapping):
    """SentencePiece's double array, with a block of 256 units for each node."""
    blocks, units, texts = {b"": 256}, {0: 256 << 10}, b""
    for key, text in mapping.items():
        key = key.encode()
        for length in range(1, len(key) + 1):
            index = blocks[key[: length - 1]] ^ key[length - 1]
            block = blocks.setdefault(key[:length], 256 * (len(blocks) + 1))
            units.setdefault(index, (index ^ block) << 10 | key[length - 1])
        units[index] |= 1 << 8
        units[block] = 1 << 31 | len(texts)
        texts += text.encode() + b"\0"
    count = 256 * (len(blocks) + 1)
    return (
        struct.pack(f"<{count + 1}I", 4 * count, *(units.get(i, 0) for i in range(count))) + texts
    )


CHARSMAP = charsmap(
    {"\1": "", "\x7f": "", "\n": " ", "\r": " ", "ﬁ": "fi", "…": "...", "½": "1⁄2", "²": "2"}
    | {"e\u0301": "é", "a\u0323": "ạ", "ｶ": "カ", "ｶﾞ": "ガ", "\xa0": " ", "\u200b": ""}
)


def template():
    return post.TemplateProcessing(
        single="<s> $A </s>",
        pair="$B:2 both:1 $A </s>:3",
        special_tokens=[
            ("<s>", 1),
            ("</s>", 2),
            {"id": "both", "ids": [2, 1], "tokens": SPECIALS[:0:-1]},
        ],
    )


def families():
    """The model, the trainer's options, then the four stages."""
    llama2 = d.Sequence([d.Replace("▁", " "), d.ByteFallback(), d.Fuse(), d.Strip(" ", 1, 0)])
    marks = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    return {
        "bert": (
            models.WordPiece(unk_token="<unk>", max_input_chars_per_word=20),
            {},
            [n.BertNormalizer(), p.BertPreTokenizer()],
            [post.BertProcessing(("</s>", 2), ("<s>", 1)), d.WordPiece()],
        ),
        "roberta": (
            models.BPE(),
            {},
            [None, p.ByteLevel()],
            [post.RobertaProcessing(("</s>", 2), ("<s>", 1)), d.ByteLevel()],
        ),
        "llama3": (
            models.BPE(ignore_merges=True),
            {"initial_alphabet": p.ByteLevel.alphabet()},
            [
                n.NFC(),
                p.Sequence(
                    [p.Split(Regex(LLAMA3), "isolated"), p.ByteLevel(False, use_regex=False)]
                ),
            ],
            [post.Sequence([post.ByteLevel(add_prefix_space=False), template()]), d.ByteLevel()],
        ),
        "llama2": (
            models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True),
            {"limit_alphabet": 90},
            [n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")]), None],
            [template(), llama2],
        ),
        "mistral": (
            models.BPE(unk_token="<unk>", byte_fallback=True),
            {"limit_alphabet": 90},
            [n.Strip(), p.Metaspace(prepend_scheme="first", split=False)],
            [None, d.Sequence([d.ByteFallback(), d.Metaspace(prepend_scheme="first")])],
        ),
        "marked_words": (
            models.BPE(unk_token="<unk>", **marks),
            marks,
            [n.Sequence([n.NFKC(), n.Lowercase()]), p.Whitespace()],
            [None, d.BPEDecoder()],
        ),
        "xlm_r": (
            models.Unigram(),
            {"unk_token": "<unk>"},
            [n.Precompiled(CHARSMAP), p.Sequence([p.WhitespaceSplit(), p.Metaspace()])],
            [template(), d.Metaspace()],
        ),
        "unigram_with_bytes": (
            models.Unigram(),
            {"unk_token": "<unk>"},
            [n.Sequence([n.Nmt(), n.Replace(Regex(" {2,}"), " ")]), p.Metaspace()],
            [None, llama2],
        ),
        "word_level": (
            models.WordLevel(unk_token="<unk>"),
            {},
            [None, p.Sequence([p.Digits(), p.CharDelimiterSplit(" ")])],
            [None, None],
        ),
    }


@functools.cache
def trained_json(family):
    model, options, before, after = families()[family]
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = before
    tokenizer.post_processor, tokenizer.decoder = after
    trainer = getattr(trainers, type(model).__name__.replace("BPE", "Bpe") + "Trainer")
    tokenizer.train_from_iterator(
        SAMPLES[:6] * 2,
        trainer(vocab_size=500, special_tokens=SPECIALS, show_progress=False, **options),
    )
    file = json.loads(tokenizer.to_str())
    # One lead byte is left out, so that some characters are unknown after all.
    spelled, vocab = [token for token in BYTE_TOKENS if token != "<0xF0>"], file["model"]["vocab"]
    if family == "unigram_with_bytes":
        file["model"] |= {"byte_fallback": True, "vocab": vocab + [[token, 0] for token in spelled]}
    elif file["model"].get("byte_fallback"):
        for token in spelled:
            vocab.setdefault(token, len(vocab))
    if file["model"].get("ignore_merges"):
        del file["model"]["merges"][::3]
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_tokens(ADDED)
    return tokenizer.to_str()


def trained(family):
    return json.loads(trained_json(family))


@pytest.fixture(scope="module")
def ours():
    with Ours() as tool:
        yield tool


@pytest.fixture
def load(ours, tmp_path):
    """Takes a Tokenizer or its JSON, and returns the library's reading of the same file."""

    def load(file, by_library=True):
        text = file.to_str() if isinstance(file, Tokenizer) else json.dumps(file)
        (tmp_path / "tokenizer.json").write_text(text)
        ours.load(tmp_path)
        return Tokenizer.from_str(text) if by_library else None

    return load


@pytest.mark.parametrize("family", families())
def test_family(ours, load, family):
    library = load(trained(family))
    check_encoding(ours, library, TEXTS + SAMPLES)
    check_options(ours, library, TEXTS[:16])
    check_decoding(ours, library, TEXTS[:60])


NORMALIZERS = [
    *(kind() for kind in (n.NFC, n.NFD, n.NFKC, n.NFKD, n.Lowercase, n.StripAccents, n.Nmt)),
    n.ByteLevel(),
    n.Strip(left=False),
    n.Strip(right=False),
    n.Prepend("ab"),
    n.Precompiled(CHARSMAP),
    n.BertNormalizer(lowercase=False),
    n.BertNormalizer(False, False, strip_accents=True, lowercase=False),
    n.BertNormalizer(strip_accents=False),
    n.Replace("e", ""),
    n.Replace(Regex(r"\s+"), "<>"),
    n.Sequence([n.NFKD(), n.Sequence([n.StripAccents(), n.Lowercase()]), n.NFC(), n.Strip()]),
]


@pytest.mark.parametrize("normalizer", NORMALIZERS, ids=lambda x: type(x).__name__)
def test_normalizer(ours, load, normalizer):
    tokenizer = byte_fallback_tokenizer()
    tokenizer.normalizer = normalizer
    odd = ["\1\1ﬁ\1a", "ﬁ\1\1…", "a" + "\u0301\u0323\u0334" * 20, "\r\n", " "]
    check_encoding(ours, load(tokenizer), TEXTS[:40] + SAMPLES[3:] + odd)


REGEXES = [
    r"\w+|\W",
    r"[\w]+",
    r"\b",
    r"\B.",
    r"x*",
    r"^.|.$",
    r"(?m:.{,3})",
    r"\h+|\v|\u00e9|\x{4f60}",
    r"\p{Han}+|\p{^Latin}",
    r" ?[^(\s|[.,!?…。，、।۔،])]+",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{M}]+|\d{2}|{",
    r"(?<=a)\S|[!-/\[\]]+",
]
PRE_TOKENIZERS = [
    *(
        p.Split(at, how, invert)
        for how in BEHAVIORS
        for invert in (False, True)
        for at in (" ", Regex("[a-m]"))
    ),
    *(p.Split(Regex(pattern), "isolated") for pattern in REGEXES),
    *(p.Punctuation(how) for how in BEHAVIORS),
    p.Digits(individual_digits=True),
    p.Digits(),
    p.Whitespace(),
    p.Metaspace("_", "never"),
    p.Sequence([p.Punctuation(), p.Metaspace(prepend_scheme="first")]),
    p.Sequence([p.Digits(True), p.ByteLevel()]),
]


@pytest.mark.parametrize("pre_tokenizer", PRE_TOKENIZERS, ids=lambda x: type(x).__name__)
def test_pre_tokenizer(ours, load, pre_tokenizer):
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "▁": 1, "Ġ": 2}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizer
    check_encoding(ours, load(tokenizer), TEXTS[:30] + SAMPLES)


@pytest.mark.parametrize(
    "decoder",
    [
        d.CTC("e", "t"),
        d.CTC("e", cleanup=False),
        d.WordPiece("t", cleanup=False),
        d.Metaspace("e", "never"),
        d.Replace(Regex("[aeiou]+"), "_"),
        d.Strip("#", 1, 0),
        d.Sequence([d.WordPiece(), d.Strip("e", 0, 1)]),
        d.Sequence([]),
    ],
    ids=lambda x: type(x).__name__,
)
def test_decoder(ours, load, decoder):
    tokenizer = Tokenizer.from_str(trained_json("bert"))
    tokenizer.decoder = decoder
    check_decoding(ours, load(tokenizer), SAMPLES + ["aaa ttt . . e e"])


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm_r"])
def test_old_files(ours, load, family):
    file = trained(family)
    library = load(file)
    del file["model"]["type"]
    if family == "roberta":
        file["model"]["merges"] = [" ".join(merge) for merge in file["model"]["merges"]]
        del file["pre_tokenizer"]["use_regex"]
    if family == "xlm_r":
        old = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
        file["pre_tokenizer"]["pretokenizers"][1] = file["decoder"] = old
    file["truncation"] = {"max_length": 4, "strategy": "LongestFirst", "stride": 0}
    file["padding"] = {"strategy": {"Fixed": 128}, "pad_id": 0}
    load(file, by_library=False)
    check_encoding(ours, library, TEXTS)


def test_added_tokens_are_numbered_as_the_library_does(ours, load):
    file = trained("bert")
    file["added_tokens"][-1]["id"] += 50
    file["added_tokens"].insert(0, file["added_tokens"][-2] | {"content": "lazy", "id": 7})
    check_encoding(ours, load(file), ["lazy fox Héllo <mask>"])


@pytest.mark.parametrize("family", families())
def test_stopping_early_changes_nothing(ours, load, family):
    """Few tokens for many bytes, so that the first start that is tried has too few."""
    file = trained(family)
    sparse = [f"{'x' * 30} {text} see{' ' * 40}me " * 3 for text in TEXTS[:8]]
    for content, rstrip in [("ck", False), ("quick brown", False), ("see", True)]:
        extra = file["added_tokens"][0] | {"content": content, "rstrip": rstrip}
        load(file | {"added_tokens": [*file["added_tokens"], extra]}, by_library=False)
        texts = sparse + [" " * i + SAMPLES[0] for i in range(12)]
        whole = ours.encode(texts, special=False)
        for limit in (1, 2, 3, 5, 12):
            cut = ours.encode(texts, special=False, max_length=limit)
            assert cut == [[len(x) > 1 + 5 * limit, *x[1 : 1 + 5 * limit]] for x in whole]


def test_a_limit_below_the_template_leaves_the_template(ours, load):
    load(trained("bert"))
    [result] = ours.encode([["the fox", "the fox"]], max_length=2)
    assert (result[0], result[1::5]) == (1, [1, 2, 2])


@pytest.mark.parametrize("family", families())
def test_long_runs_stay_within_the_allowance(ours, load, family):
    load(trained(family))
    runs = ["a", " ", "\u0301\u0323", "\n", "<mask>", "ﷺ"]
    ours.call(encode=[run * (30_000 // len(run.encode())) for run in runs], quiet=True)


@pytest.mark.parametrize("family", families())
def test_each_allocation_may_fail(ours, load, tmp_path, family):
    load(trained(family))
    text = " ".join(SAMPLES) * 8
    assert ours.call(load=str(tmp_path), starve=True)["starved"] > 5
    reply = ours.call(encode=[[text, text]], starve=True)
    assert reply["starved"] > 5
    assert ours.call(decode=[reply["results"][0][1::5]], starve=True)["starved"] > 2


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def replace(old, new):
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def precompiled(table):
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()}


def nested(depth):
    return {"type": "Sequence", "normalizers": [nested(depth - 1)] if depth else []}


def bpe(**members):
    return {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []} | members}


BAD_FILES = [
    *(
        ({stage: {"type": "Novel"}}, f"{stage}: the type 'Novel' is not supported")
        for stage in ("normalizer", "pre_tokenizer", "post_processor", "decoder")
    ),
    (bpe(type="Novel"), "type is 'Novel'"),
    ({"model": None}, "model: expected an object"),
    ({"normalizer": {}}, "normalizer: expected an object with a type"),
    ({"normalizer": nested(20)}, "nested over 8 deep"),
    ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}] * 65}}, "over 64 steps"),
    ({"normalizer": precompiled(CHARSMAP[:99])}, "precompiled_charsmap is damaged"),
    ({"normalizer": precompiled(CHARSMAP + b"\xff")}, "precompiled_charsmap is damaged"),
    ({"pre_tokenizer": split("(a")}, "'(a': missing closing parenthesis"),
    ({"pre_tokenizer": split(r"(a)\1")}, r"has \1, which is not supported"),
    ({"pre_tokenizer": split("[a-z&&[^b]]")}, "has &&"),
    ({"pre_tokenizer": split("(a(?1))")}, "has (?1"),
    ({"pre_tokenizer": split("a{1,2}+")}, "has {1,2}+"),
    ({"post_processor": {"type": "BertProcessing", "cls": ["a", 0], "sep": ["c", 9]}}, "the id 9"),
    ({"added_tokens": [{"id": 3}]}, "added_tokens[0]: content"),
    (bpe(vocab={"a": 2**31}), "the id of 'a'"),
    (bpe(vocab={"a": 0, "b": 0}), "'a' and 'b' have the same id"),
    (bpe(merges=["a b"]), "merges[0]: 'a', 'b' or the two together are not in the vocabulary"),
    (bpe(merges=[["a"]]), "merges[0]: expected two tokens"),
    ({"model": {"vocab": [["a", 0]], "unk_id": 1}}, "unk_id is 1"),
]


@pytest.mark.parametrize(("change", "message"), BAD_FILES, ids=[case[1] for case in BAD_FILES])
def test_a_bad_file_is_refused_with_the_cause(load, change, message):
    with pytest.raises(Refused, match=re.escape(message)):
        load(bpe() | change)


@pytest.mark.parametrize(
    ("change", "length", "message"),
    [
        ({"pre_tokenizer": split("(a+)+b")}, 100, "too costly"),
        ({"pre_tokenizer": split("a*+b")}, 20_000, "too costly"),
        (
            {"normalizer": {"type": "Sequence", "normalizers": [replace("a", "aa")] * 60}},
            1,
            "too costly",
        ),
        ({"model": {"vocab": [["a", 0], ["a" * 9000, 0]]}}, 9000, "too costly"),
        ({"model": {"vocab": [["b", 0]]}}, 1, "no token for the unknown"),
        (bpe(vocab={"b": 0}, unk_token="?"), 1, "no token for the unknown"),
    ],
)
def test_a_text_that_cannot_be_encoded_is_refused(ours, load, change, length, message):
    load(bpe() | change, by_library=False)
    with pytest.raises(Refused, match=message):
        ours.encode(["a" * length])
