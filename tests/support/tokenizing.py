"""Holds our tokenizer to Hugging Face's, through tests/tools/tokenize.c."""

import base64
import itertools
import json
import random

from tokenizers import Tokenizer, models, normalizers

from support.tools import Tool

SAMPLES = [
    "The quick brown fox doesn't jump, and we'll see: it's 3.14159 o'clock! I'M sure they've left.",
    "unaffable tokenization of internationalization do not e-mail me@example.com $5 + €20 = 100%",
    "def f(x):\n\treturn {'a': x**2}  # <b>bold</b> https://example.com/a_b?c=1&d=22222",
    "Héllo naïve façade Ångström straße İstanbul ıI "
    "ǅ ẞ Việt Nam e\u0301 a\u0323\u0307 q\u0307\u0323",
    "Быстрая лиса прыгает через ёжика Їжак ΟΔΟΣ ΣΟΦΌΣ άλφα ᾅ Հայերեն ქართული",
    "你好，世界。 日本語のテキスト ｶﾞｷﾞ パン ハ\u309a 𠀋 "
    "豈 한국어 텍스트 \u1112\u1161\u11ab 가\u11a7",
    "مَرْحَبًا بالعالم ٣٤٥ ﷺ שָׁלוֹם עולם नमस्ते क्षत्रिय क़ १२३ বাংলা কো தமிழ் สวัสดีน้ำ བོད་ ሰላም",
    "😀 👍🏽 👨‍👩‍👧‍👦 🇫🇷🇩🇪🇺 ❤️ 1️⃣ ©®™ ﬁ ① ½ x² Ⅻ ㍿ Ａｂｃ 𝐁𝐨𝐥𝐝 "
    "… — “so” ¿ « » ´ ¨ Ġ Ċ ▁ ▁▁ ## ##s </w> <0x41>",
]
WORDS = [word for sample in SAMPLES for word in sample.split(" ") if word]
GAPS = (
    [" "] * 24
    + [""] * 6
    + ["  ", "     ", "\n", "\r\n", "\n\n", "\t", " \n ", *"\xa0\u3000\u2028\x85"]
)
CONTROLS = (
    "\0\1\4\v\f\x1b\x1c\x7f\x9f\xad\u180e\u200b\u200c\u200d\u200e\u202e\ufe0f\ufeff\ufffd\ue000"
)
# Whole blocks. The last has planes that are unassigned.
BLOCKS = [
    (0, 0x7F),
    (0x80, 0x2FF),
    (0x300, 0x36F),
    (0x370, 0x6FF),
    (0x900, 0xFFF),
    (0x1100, 0x11FF),
    (0x1E00, 0x2BFF),
    (0x3000, 0x33FF),
    (0x4E00, 0xD7FF),
    (0xF900, 0xFFFF),
    (0x1F000, 0x1FAFF),
    (0x10000, 0x10FFFF),
]


def random_texts(seed, count, specials=(), blocks=()):
    """Words of many scripts, emoji, control characters, special tokens, and noise from `blocks`."""
    rng = random.Random(seed)

    def part():
        kind = rng.random()
        if kind < 0.08 and specials:
            special = rng.choice(specials)
            return rng.choice([special, special, special, special[:-1], special.upper()])
        if kind < 0.16:
            return rng.choice(CONTROLS)
        if kind < 0.26 and blocks:
            block = rng.choice(blocks)
            return "".join(chr(rng.randint(*block)) for _ in range(rng.randint(1, 3)))
        if kind < 0.28:
            return rng.choice(rng.choice(WORDS)) * rng.choice([2, 3, 7, 20, 101])
        if kind < 0.36:
            return rng.choice(rng.choice(WORDS))
        return rng.choice(SAMPLES[:2]) if kind < 0.38 else rng.choice(WORDS)

    def text():
        parts = [
            x for _ in range(rng.choice([0, 1, 2, 4, 8, 16])) for x in (rng.choice(GAPS), part())
        ]
        return "".join(parts[rng.random() < 0.8 :]) + (
            rng.choice(GAPS) if rng.random() < 0.2 else ""
        )

    return [text() for _ in range(count)]


BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def byte_fallback_tokenizer():
    """Its ids are the bytes of what its model is given."""
    vocab = {token: byte for byte, token in enumerate(BYTE_TOKENS)}
    return Tokenizer(models.BPE(vocab, [], byte_fallback=True))


def charsmap_of(file):
    normalizer = json.loads(file.read_text())["normalizer"]
    return normalizers.Precompiled(base64.b64decode(normalizer["precompiled_charsmap"]))


class Refused(Exception):
    pass


class Ours(Tool):
    name = "tokenize"

    def call(self, **request):
        reply, error = self.ask(request), json.loads(self.process.stdout.readline())
        if error:
            raise Refused(error)
        return json.loads(reply)

    def load(self, folder):
        """Returns the number of tokens and the bytes of the tables."""
        return self.call(load=str(folder))["results"]

    def encode(self, items, **options):
        """For each: whether it was cut, then id, start, end, type and is_inserted of each token."""
        return self.call(encode=items, **options)["results"]

    def decode(self, lists, skip=False):
        return self.call(decode=lists, skip=skip)["results"]

    def stream(self, lists, stops=(), prompt_length=0):
        """For each: what each token gave and then what the end did, and whether it stopped."""
        results = self.call(decode=lists, stops=stops, prompt_length=prompt_length)["results"]
        return [(result[:-1], bool(result[-1])) for result in results]

    def encode_parts(self, lists):
        """The ids of texts that are given as (part, whether it is plain)."""
        items = [
            [
                "".join(part for part, _ in parts),
                "".join("01"[is_plain] * len(part.encode()) for part, is_plain in parts),
            ]
            for parts in lists
        ]
        return self.encode(items, plain=True, special=False, offsets=False, only_ids=True)


def byte_offsets(text):
    return [0, *itertools.accumulate(len(c.encode()) for c in text)]


def expected(library, items, special=True, max_length=0, left=False, offsets=True):
    """The library's tokens as Ours.encode has them, without the first number."""
    library.no_padding()
    library.no_truncation()
    if max_length:
        library.enable_truncation(max_length, direction="left" if left else "right")
    for item in items:
        texts = [item] if isinstance(item, str) else item
        encoding = library.encode(*texts, add_special_tokens=special)
        places = [byte_offsets(text) for text in texts]
        columns = (encoding.sequence_ids, encoding.type_ids, encoding.special_tokens_mask)
        flat = []
        for id_, span, side, type_id, inserted in zip(
            encoding.ids, encoding.offsets, *columns, strict=True
        ):
            start, end = (0, 0) if inserted or not offsets else (places[side or 0][x] for x in span)
            flat += [id_, start, end, type_id, inserted]
        yield flat


def differing(ours, library, items, **options):
    """(item, ours, theirs) wherever the two disagree."""
    results = zip(
        items, ours.encode(items, **options), expected(library, items, **options), strict=True
    )
    return [(item, mine[1:], theirs) for item, mine, theirs in results if mine[1:] != theirs]


def check_encoding(ours, library, items, **options):
    wrong = differing(ours, library, items, **options)
    if wrong:
        item, *results = min(wrong, key=lambda case: len(str(case[0])))
        mine, theirs = ([tuple(r[i : i + 5]) for i in range(0, len(r), 5)] for r in results)
        raise AssertionError(
            f"{len(wrong)} differ with {options}: {item!a}\nours   {mine}\ntheirs {theirs}"
        )


def check_options(ours, library, texts):
    """Pairs, truncation from each side with odd and even room, no special tokens, no offsets."""
    pairs = list(zip(texts[::2], texts[1::2], strict=True))
    check_encoding(ours, library, pairs)
    check_encoding(ours, library, texts + pairs, special=False, offsets=False)
    for max_length, left in itertools.product([7, 12], [False, True]):
        check_encoding(ours, library, texts + pairs, max_length=max_length, left=left)


def check_decoding(ours, library, texts):
    """The ids of texts, stretches of them that may cut a character, and any ids at all."""
    rng = random.Random(0)
    lists = [result[1::5] for result in ours.encode(texts)]
    lists += [ids[rng.randint(0, 3) : rng.randint(3, 12)] for ids in lists]
    size = library.get_vocab_size()
    lists += [[rng.randrange(rng.choice([300, size + 2])) for _ in range(8)] for _ in texts]
    for skip in (False, True):
        for ids, text in zip(lists, ours.decode(lists, skip), strict=True):
            assert text == library.decode(ids, skip_special_tokens=skip), ids
