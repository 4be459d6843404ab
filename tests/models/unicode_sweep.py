"""Finds every code point that a component treats differently from the library, whose Unicode tables
are of other versions than utf8proc's and PCRE2's. Run as a module, it rewrites the list."""

import itertools
import tempfile
import textwrap
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, models
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

from support.tokenizing import Ours, byte_fallback_tokenizer, charsmap_of

from .tokenizer_files import tokenizer_file

LIST = Path(__file__).with_name("unicode_differences.txt")
# Planes 4 to 13 are empty in every version, and 15 and 16 are private, so those are sampled.
POINTS = [
    point
    for point in [*range(0xD800), *range(0xE000, 0x110000)]
    if point >> 16 in (0, 1, 2, 3, 14) or point % 256 == 0
]
GROUP = 128


def _normalizing(normalizer, frame="{0}"):
    tokenizer = byte_fallback_tokenizer()
    tokenizer.normalizer = normalizer
    return tokenizer, frame


def _splitting(pre_tokenizer, frame="a{0}a\n", added=()):
    """The words that are known show whether the point has stuck to them."""
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate("?a1!\nĊ")}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.add_tokens(list(added))
    return tokenizer, frame


def _matching(pattern):
    return _normalizing(n.Replace(Regex(pattern), ""))


# Marks of the highest and the lowest class show whether a point has a class.
AMONG_MARKS = "\u0345{0}\u0334 "
PROBES = {
    "BertNormalizer": lambda: _normalizing(n.BertNormalizer(lowercase=False)),
    "BertNormalizer-uncased": lambda: _normalizing(n.BertNormalizer(), "{0} "),
    "Punctuation": lambda: _splitting(p.BertPreTokenizer()),
    "Precompiled": lambda: _normalizing(
        charsmap_of(tokenizer_file("XLM-R")), "ª{0} {0}ª {0}\u0301 "
    ),
    "ByteLevel": lambda: _splitting(p.ByteLevel(add_prefix_space=False), "a{0}1{0}{0}!\n"),
    "Digits": lambda: _splitting(p.Digits(), "1{0}1a"),
    "Whitespace": lambda: _splitting(p.Whitespace(), "a{0}! "),
    "single_word": lambda: _splitting(None, "a{0} ", [AddedToken("a", single_word=True)]),
    "Lowercase": lambda: _normalizing(n.Lowercase()),
    "StripAccents": lambda: _normalizing(n.StripAccents()),
    "Nmt": lambda: _normalizing(n.Nmt()),
    "NFD": lambda: _normalizing(n.NFD(), AMONG_MARKS),
    "NFKD": lambda: _normalizing(n.NFKD(), AMONG_MARKS),
    "NFC": lambda: _normalizing(n.NFC(), AMONG_MARKS),
    "NFKC": lambda: _normalizing(n.NFKC(), AMONG_MARKS),
    **{
        pattern: lambda pattern=pattern: _matching(pattern)
        for pattern in (r"\p{L}", r"\p{N}", r"\p{M}", r"\p{P}", r"\p{S}", r"\s", r"\w", r"\d")
    },
}


def sweep(probe):
    library, frame = PROBES[probe]()

    def theirs(text):
        if library.normalizer:
            return list(library.normalizer.normalize_str(text).encode())
        return library.encode_batch_fast([text])[0].ids

    def differing(groups):
        texts = ["".join(frame.format(chr(point)) for point in group) for group in groups]
        return [
            group
            for group, text, mine in zip(
                groups, texts, ours.encode(texts, offsets=False, only_ids=True)
            )
            if mine != theirs(text)
        ]

    found = set()
    with Ours() as ours, tempfile.TemporaryDirectory() as folder:
        library.save(f"{folder}/tokenizer.json")
        ours.load(folder)
        for start in range(0, len(POINTS), GROUP):
            for group in differing([POINTS[start : start + GROUP]]):
                alone = differing([[point] for point in group])
                assert alone, f"{probe}: the points from {group[0]:04X} differ only together"
                found.update(point for [point] in alone)
    return found


def listed():
    """The points of each probe."""
    points = {}
    for section in LIST.read_text().split("\n\n")[1:]:
        probe, _count, *ranges = section.split()
        ends = [[int(end, 16) for end in text.split("-")] for text in ranges]
        points[probe] = {point for pair in ends for point in range(pair[0], pair[-1] + 1)}
    return points


def _ranges(points):
    for _, run in itertools.groupby(enumerate(sorted(points)), lambda pair: pair[1] - pair[0]):
        first, *rest = (point for _, point in run)
        yield f"{first:04X}" + (f"-{rest[-1]:04X}" if rest else "")


if __name__ == "__main__":
    sections = [
        "The code points that each component treats differently from tokenizers 0.23.3, with\n"
        "utf8proc 2.8 and PCRE2 10.42. `python -m models.unicode_sweep` writes this file."
    ]
    for name in PROBES:
        points = sweep(name)
        lines = textwrap.wrap(" ".join(_ranges(points)), 100, break_on_hyphens=False)
        sections.append("\n".join([f"{name} ({len(points)})", *lines]))
        print(sections[-1], flush=True)
    LIST.write_text("\n\n".join(sections) + "\n")
