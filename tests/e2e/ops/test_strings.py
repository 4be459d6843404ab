"""String operators, and the tokenizer and vectorizer of text pipelines."""

import numpy as np
import pytest

from support import node_case

TEXTS = np.array(
    ["The café's  naïve, x 42", "", "…", "ab abab;a-b" + " é" * 70 + " end", "   "], object
)


def tokenizer(texts, **attributes):
    attributes = {"mark": 0, "mincharnum": 1, "pad_value": "#", **attributes}
    return node_case("Tokenizer", texts, domain="com.microsoft", **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b", "mark": 1},
        {"tokenexp": "a|ab|aba"},
        {"tokenexp": r"\pL+", "mincharnum": 3},
        {"tokenexp": "."},
        {"tokenexp": "nowhere", "mark": 1},
        {"separators": [" ", "[,;]", "-"], "mincharnum": 2},
    ],
)
def test_tokenizer(engine, attributes):
    engine.check(tokenizer(TEXTS, **attributes), levels=[3])


@pytest.mark.parametrize(
    "attributes", [{}, {"maxsplit": 1}, {"delimiter": "ab"}, {"delimiter": " ", "maxsplit": 2}]
)
def test_split(engine, attributes):
    texts = np.array([["  a b  c", "abab"], ["x", " é ab y"]], object)
    engine.check_op("StringSplit", texts, outputs=2, oracle="reference", levels=[3], **attributes)


def test_a_delimiter_may_be_nul(engine):
    engine.check_op("StringSplit", np.array(["a b\0c"], object), outputs=2, delimiter="\0")


def test_case_and_stop_words_need_no_locale(engine):
    words = np.array(["ÉTÉ", "Straße", "ΑΘΗΝΑ", "ȺȺȺ", "the"], object)
    case = node_case(
        "StringNormalizer",
        words,
        case_change_action="LOWER",
        stopwords=["été", "THE"],
        locale="xx_XX",
    )
    expected = np.array(["straße", "αθηνα", "ⱥⱥⱥ"], object)
    engine.check(case, expected=[expected], env={"LC_ALL": "C"})


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tfidf(engine, mode):
    tokens = np.random.default_rng(0).choice(np.array(list("abcd"), object), (3, 17))
    engine.check_op(
        "TfIdfVectorizer",
        tokens,
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        pool_strings=list("ab" + "abcabb" + "abcddd"),
        ngram_counts=[0, 2, 8],
        ngram_indexes=[6, 0, 1, 3, 2, 4, 5],
        weights=[0.5, 1, 2, 3, 4, 5, 6],
        levels=[3],
    )


BY_LETTER = {
    "domain": "com.microsoft",
    "mark": 0,
    "mincharnum": 1,
    "pad_value": "",
    "tokenexp": "a",
}


def tfidf(**changes):
    sizes = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0}
    pool = {"pool_strings": ["a", "b", "c"], "ngram_counts": [0, 1], "ngram_indexes": [0, 1]}
    return node_case("TfIdfVectorizer", TEXTS, mode="TF", annotate=False, **sizes | pool | changes)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (tokenizer(TEXTS, tokenexp="(a"), "bad regular expression"),
        (tokenizer(TEXTS), "tokenexp"),
        (node_case("Tokenizer", [b"a\xff"], **BY_LETTER), "UTF-8"),
        (
            node_case(
                "RegexFullMatch", np.array(["a" * 60 + "bc"], object), pattern="(?=a)(a|aa)+c"
            ),
            "too costly",
        ),
        (node_case("StringNormalizer", TEXTS.reshape(5, 1), annotate=False), "[1, C]"),
        (tfidf(ngram_counts=[0, 2]), "2-grams"),
        (tfidf(ngram_indexes=[0]), "too few"),
        (tfidf(ngram_indexes=[0, -1]), "ngram_indexes"),
        (tfidf(weights=[1.0]), "weights"),
    ],
)
def test_refusals(engine, case, message):
    assert message in engine.refusal(case)
