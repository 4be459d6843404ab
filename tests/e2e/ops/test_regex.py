"""Regular expressions mean what they mean to RE2, which is what ONNX Runtime runs them on."""

import random

import numpy as np
import pytest

from support import ApiError, Graph, node_case

TOKENIZER = {"domain": "com.microsoft", "mark": 0, "mincharnum": 1, "pad_value": "#"}
SENTENCE = "The quick brown fox jumps over the lazy dog and runs far!"


def matches_and_tokens(patterns, texts):
    g = Graph()
    x = g.input(np.array(texts, object))
    outputs = [g.RegexFullMatch(x, pattern=p, outputs=f"match {p!r}") for p in patterns]
    outputs += [g.Tokenizer(x, tokenexp=p, outputs=f"find {p!r}", **TOKENIZER) for p in patterns]
    return g.build(*outputs)


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (r"[\w-.]+", "a-b.c", "a,b"),
        (r"\p{Han}+", "中文", "中、文。"),
        (r"\s", "\f", "\v"),
        (r"[^\S]", " ", "\v"),
        (r"\v", "\v", "\n"),
        (r"(?i)\p{Lu}", "é", "ĸ"),
        (r"(?i)\P{Ll}", "1", "É"),
        (r"(?i)\w", "\u212a", "é"),
        (r"(?i)[\W\d]", "1", "\u017f"),
        (r"\pC", "\0", "\u0378"),
        (r"(?m)a\n^", "a\n", "a"),
        (r"[:alpha:]+", ":pal", "b"),
        (r"a{01}b{,2}", "a{01}b{,2}", "ab"),
        (r"^*a(?i)+$?", "aa", "aA"),
        (r"(?P<1st>a)\Q.*", "a.*", "ab"),
        ("a\0b", "a\0b", "a"),
    ],
)
def test_where_pcre_differs(engine, pattern, matching, other):
    case = matches_and_tokens([pattern], [matching, other])
    assert engine.check(case, levels=[3])[0].tolist() == [True, False]


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"(\w+\s?)+", SENTENCE),
        (r"(\w+\s?)+", SENTENCE[:-1] * 4000),
        (r".*a.*b", "b" + "a" * 20_000),
        (r".*a.*b", "ab" * 100_000 + "c"),
        (r"(a|aa)+c", "a" * 100_000 + "bc aac"),
        (r"(?m)(é*)*!$|^é", "é" * 50_000 + "\néé!\né!é"),
        (r"(.*,){12}x", "a," * 10_000),
    ],
    ids=lambda value: value[:16],
)
def test_no_text_is_too_costly(engine, pattern, text):
    engine.check(matches_and_tokens([pattern], [text, text + "\n", ""]), levels=[3])


def test_full_match_tries_every_alternative_and_long_texts(engine):
    texts = np.array(["ab", "ab\n", "", "é", "ab" * 50_000], object)
    engine.check_op("RegexFullMatch", texts, pattern="(a|ab|.b)*$|.", levels=[3])


def test_a_deadline_stops_a_long_match(engine):
    """A thousand states are alive at each of a million characters."""
    text = np.array(["a" * 10**6], object)
    case = node_case("RegexFullMatch", text, pattern="(a|aa)*c|b.{1000}a.*")
    with engine.serve(case) as server, pytest.raises(ApiError) as caught:
        server.infer(case.inputs, timeout_ms=100)
    assert caught.value.status == 504


LETTERS = "aabbkKsS_1 -.\n\t\véÉ\u212a\u017fßσςΣ中、ıİ😀"
CLASSES = [
    "\\" + name for name in (*"dDsSwWv", "pL", "PC", "p{Lu}", "p{^Ll}", "p{Han}", "P{Greek}")
]
MEMBERS = [*CLASSES, "a-k", "A-Z", "à-ÿ", "Σ", "[:upper:]", "[:^lower:]", "[:space:]", "[:punct:]"]
REPEATS = [""] * 6 + ["*", "+", "?", "*?", "{0}", "{2}", "{1,3}", "{2,}"]


def random_pattern(rng, depth=0):
    def item():
        kind = rng.randrange(7 if depth < 2 else 5)
        if kind == 0:
            return rng.choice(["[", "[^"]) + "".join(rng.choices(MEMBERS, k=2)) + "]"
        if kind < 5:
            return rng.choice([CLASSES, LETTERS, "ab .", ["^", "$", r"\b", r"\z"]][kind - 1])
        return rng.choice(["(", "(?i:", "(?ms:", "((?-i)"]) + random_pattern(rng, depth + 1) + ")"

    return "|".join(
        "".join(item() + rng.choice(REPEATS) for _ in range(rng.randint(1, 3)))
        for _ in range(rng.choice([1, 1, 2]))
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_patterns(engine, seed):
    rng = random.Random(seed)
    patterns = {rng.choice(["", "(?i)"]) + random_pattern(rng) for _ in range(80)}
    # The last few are long enough to wear out backtracking.
    lengths = [rng.randint(0, 4) for _ in range(80)] + [100] * 6
    texts = ["".join(rng.choices(rng.choice(["ab \n", LETTERS]), k=n)) for n in lengths]
    engine.check(matches_and_tokens(sorted(patterns), texts), levels=[3])


def test_pcre_syntax_beyond_re2_has_its_own_meaning(engine):
    case = matches_and_tokens([r"(\w)\1", r"\w+(?=!)"], ["aa", "ab cc!"])
    tokens = [np.array(rows, object) for rows in ([["aa"], ["cc"]], [["#"], ["cc"]])]
    engine.check(case, expected=[np.array([True, False]), np.array([False, False]), *tokens])


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(a", "missing )"),
        ("a)", "has no ("),
        ("[a", "missing ]"),
        ("[b-a]", "out of order"),
        ("a**", "nothing to repeat"),
        (r"\y", r"invalid escape \y"),
        (r"\p{Klingon}", "unknown property"),
        ("[[:vowel:]]", "unknown class [:vowel:]"),
        ("(" * 5000, "nest deeper"),
        (b"\xff", "UTF-8"),
    ],
    ids=lambda value: str(value[:16]),
)
def test_refusals(engine, pattern, message):
    case = node_case("RegexFullMatch", np.array(["a"], object), pattern=pattern)
    assert message in engine.refusal(case)
