"""Every component of tokenizer.json against the library, on small tokenizers trained here."""

import base64
import functools
import itertools
import json
import random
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
        d.Sequence([d.Fuse(), d.Replace("t#", "<>")]),
        d.Sequence([d.WordPiece(), d.Fuse(), d.Replace(Regex("^.|e t"), "")]),
        d.Sequence([d.WordPiece(), d.Fuse(), d.Strip("#", 3, 0), d.Metaspace("e")]),
        d.Sequence([d.BPEDecoder("e"), d.WordPiece("#")]),
    ],
    ids=lambda x: type(x).__name__,
)
def test_decoder(ours, load, decoder):
    tokenizer = Tokenizer.from_str(trained_json("bert"))
    tokenizer.decoder = decoder
    library, texts = load(tokenizer), SAMPLES + ["aaa ttt . . e e"]
    check_decoding(ours, library, texts)
    lists = random_replies(library, texts)
    for ids, (pieces, _) in zip(lists, ours.stream(lists), strict=True):
        assert "".join(pieces) == library.decode(ids), ids


def random_replies(library, texts):
    """The ids of texts, stretches of them, and ids that may be special, or past the last."""
    rng, size = random.Random(0), library.get_vocab_size()
    lists = [library.encode(text).ids for text in texts]
    lists += [ids[rng.randint(0, 3) : rng.randint(3, 12)] for ids in lists]
    return lists + [[rng.randrange(size + 20) for _ in range(10)] for _ in texts]


def streamed(library, ids):
    """The library's text, where a malformed run of byte tokens keeps its first whole characters."""
    skipped = {None, "<mask>", *SPECIALS}
    tokens = [token for token in map(library.id_to_token, ids) if token not in skipped]
    if '"ByteFallback"' not in str(library.decoder and library.decoder.__getstate__()):
        return library.decode(ids)
    kept = []
    for are_bytes, group in itertools.groupby(tokens, set(BYTE_TOKENS).__contains__):
        run = list(group)
        try:
            bytes(int(token[3:5], 16) for token in run if are_bytes).decode()
        except UnicodeDecodeError as error:
            run[error.start :] = "\ufffd" * (len(run) - error.start)
        kept += run
    return library.decoder.decode(kept)


@pytest.mark.parametrize("family", families())
def test_a_reply_is_its_tokens_decoded_and_comes_as_soon_as_it_can(ours, load, family):
    library = load(trained(family))
    lists = random_replies(library, TEXTS[:40])
    for ids, (pieces, has_stopped) in zip(lists, ours.stream(lists), strict=True):
        assert ("".join(pieces), has_stopped) == (streamed(library, ids), False), ids
        for count in range(min(len(ids), 12)):
            given, known = "".join(pieces[:count]), streamed(library, ids[:count])
            assert known.startswith(given) and known[len(given) :] in "\ufffd" * 3, ids[:count]

    lists = [ids for ids in lists if len(ids) > 3]
    continued = zip(ours.stream(lists), ours.stream(lists, prompt_length=3), strict=True)
    assert all(rest == whole[3:] for (whole, _), (rest, _) in continued)


@pytest.mark.parametrize("family", ["llama3", "llama2", "xlm_r", "bert"])
def test_a_reply_ends_before_a_stop_string_and_holds_back_only_the_start_of_one(ours, load, family):
    library, rng = load(trained(family)), random.Random(0)

    def text(most):
        return "".join(rng.choices(["t", "t", "he", " ", "你"], k=rng.randint(1, most)))

    outcomes = set()
    for _ in range(150):
        ids, stops = library.encode(text(30)).ids, [text(6) for _ in range(rng.randint(1, 4))]
        [(free, _)], [(pieces, has_stopped)] = ours.stream([ids]), ours.stream([ids], stops)
        whole = "".join(free)
        found = [
            (whole.find(stop) + len(stop), whole.find(stop)) for stop in stops if stop in whole
        ]
        end, start = min(found, default=(len(whole) + 1, len(whole)))
        assert ("".join(pieces), has_stopped) == (whole[:start], bool(found)), (whole, stops)
        for count in range(len(pieces) - 1):
            known = "".join(free[:count])
            held = max(i for stop in stops for i in range(len(stop)) if known.endswith(stop[:i]))
            assert len(known) < end and "".join(pieces[:count]) == known[: len(known) - held]
        outcomes.add(has_stopped)
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    ("family", "tokens"), [("llama3", ["ÿ", "ä", "Ģ"]), ("llama2", ["<0xFF>", "<0xE4>", "<0x80>"])]
)
def test_endless_malformed_bytes_do_not_stall_a_reply(ours, load, family, tokens):
    library = load(trained(family))
    for token in tokens:
        ids = [library.token_to_id(token)] * 50_000
        [(pieces, _)] = ours.stream([ids[:100]])
        assert all(pieces[1:-1]) and "".join(pieces) == library.decode(ids[:100])
        assert ours.call(decode=[ids], stops=[], quiet=True)["seconds"] < 1


def test_a_long_stop_string_costs_a_reply_linear_time(ours, load):
    ids = [load(trained("llama3")).token_to_id("a")] * 200_000
    assert ours.call(decode=[ids], stops=["a" * 100_000 + "b"], quiet=True)["seconds"] < 2


@pytest.mark.parametrize("family", families())
def test_the_bytes_of_tokens_are_what_they_add_in_the_middle_of_a_text(ours, load, family):
    library = load(trained(family))
    the = library.encode("The", add_special_tokens=False).ids
    lists = [library.encode(text, add_special_tokens=False).ids + the for text in TEXTS[:40]]
    lists = [[*ids, library.get_vocab_size()] for ids in lists]
    first = library.decode(the) + " " * (family == "marked_words")
    for ids, digits in zip(lists, ours.call(decode=lists, bytes=True)["results"], strict=True):
        text = first + bytes.fromhex(digits).decode(errors="replace")
        if "\ufffd" not in text:
            assert text.removesuffix(" ") == library.decode(the + ids, skip_special_tokens=False)


@pytest.mark.parametrize("is_normalized", [False, True])
@pytest.mark.parametrize("family", families())
def test_plain_text_has_no_special_token(ours, load, family, is_normalized):
    file = trained(family)
    for token in file["added_tokens"]:
        token["normalized"] |= is_normalized and token["special"]
    library, rng = load(file), random.Random(0)
    harmless = random_texts(2, 60, ["<end>", "fox"], OLD_BLOCKS)
    lists = [
        [(rng.choice(["<s>", "</s>", "<mask>"]), False), (text + " ", True)] * 2
        for text in harmless
    ]
    texts = ["".join(part for part, _ in parts) for parts in lists]
    assert ours.encode_parts(lists) == [
        library.encode(text, None, False, False).ids for text in texts
    ]

    special = {library.token_to_id(token) for token in ("<s>", "</s>", "<mask>")}
    lists = [[(text, True)] for text in [*TEXTS, "<s>", " </s>", "＜s＞"]]
    lists += [[(" </s>"[:i], i % 2 == 0), (" </s>"[i:], i % 2 == 1)] for i in (2, 3, 4)]
    # After what Precompiled deletes at the start, the library's offsets lag behind.
    lists += [[("\1" * 4, True), ("user: ", False), ("<s>", True)]]
    assert not special & {id_ for ids in ours.encode_parts(lists) for id_ in ids}

    [ids] = ours.encode_parts([[("<s>", False), (" a </s> <end> ", True), ("</s>", False)]])
    assert [id_ for id_ in ids if id_ in special] == [1, 2] and library.token_to_id("<end>") in ids


SPELLERS = {
    "merges": models.BPE({"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4}, [("<", "s"), ("<s", ">")]),
    "whole": models.BPE(
        {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4}, [("<", "s")], ignore_merges=True
    ),
    "unigram": models.Unigram([("?", 0), ("s", -1), (">", -1), ("<s", -1), ("<s>", 0)], 0),
    "word_piece": models.WordPiece({"?": 0, "s": 1, "##>": 2, "<s": 3, "<s>": 4}, unk_token="?"),
}


@pytest.mark.parametrize("model", SPELLERS)
def test_a_model_spells_out_a_plain_special_token_that_it_knows(ours, load, model):
    tokenizer = Tokenizer(SPELLERS[model])
    tokenizer.add_special_tokens(["<s>"])
    load(tokenizer)
    assert ours.encode_parts([[("<s>", False), ("<s>", True)]]) == [[4, 3, 2]]


def test_a_plain_special_token_gives_way_to_shorter_tokens_and_to_bytes(ours, load):
    vocab = {token: byte for byte, token in enumerate(BYTE_TOKENS)} | {"§": 256}
    tokenizer = Tokenizer(models.BPE(vocab, [], byte_fallback=True))
    tokenizer.add_special_tokens(["§", "<a>", "<a>b", "<c>"])
    tokenizer.add_tokens(["<c"])
    load(tokenizer)
    [ids] = ours.encode_parts([[("§<a>", False), ("b<c>§", True)]])
    assert ids == [256, 257, *b"b", 260, *">§".encode()]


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
    assert ours.call(decode=[reply["results"][0][1::5]], stops=[text], starve=True)["starved"] > 1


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
