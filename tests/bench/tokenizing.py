"""Encoding on one thread against Hugging Face's tokenizers, in CPU time, taking turns."""

import argparse
import os
import re
import sys
import time
from pydoc_data.topics import topics

from tokenizers import Tokenizer

from models.tokenizer_files import REPOSITORIES, tokenizer_file
from support import ROOT
from support.tokenizing import Ours, random_texts

from .report import GENERATED

PAGE = ROOT / "docs" / "tokenizers.md"
ROUNDS = 3
LEAST_SPEEDUP = 1
MOST_GROWTH = 3  # of the time for a byte, from 1 MiB to 16 MiB
MIB = 1 << 20

ENGLISH = [" ".join(p.split()) for page in topics.values() for p in page.split("\n\n")]
WORKLOADS = {
    "English": [text for text in ENGLISH if len(text) > 100][:1000],
    "many scripts": random_texts(1, 2000),
}
LONG_TEXTS = {
    "prose": " ".join(WORKLOADS["English"]),
    "no space": re.sub("[^a-z]", "", " ".join(WORKLOADS["English"])),
    "spaces": " ",
    "marks": "\u0301\u0323",
}


def cpu_seconds(function, *args):
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def speeds(ours, library, texts, offsets):
    """Ours and theirs, in MB/s."""
    encode = library.encode_batch if offsets else library.encode_batch_fast
    rounds = [
        (
            ours.call(encode=texts, offsets=offsets, quiet=True)["seconds"],
            cpu_seconds(encode, texts),
        )
        for _ in range(ROUNDS)
    ]
    return [len("".join(texts).encode()) / 1e6 / min(times) for times in zip(*rounds)]


def compare(ours, family, misses):
    file = tokenizer_file(family)
    loading = ours.call(load=str(file.parent))
    library = Tokenizer.from_file(str(file))
    library.no_padding()
    library.no_truncation()
    cells = [family, f"{loading['seconds'] * 1e3:.0f}", f"{loading['results'][1] / 1e6:.1f}"]
    for name, texts in WORKLOADS.items():
        for offsets in (False, True):
            mine, theirs = speeds(ours, library, texts, offsets)
            cells.append(f"{mine:.1f} / {theirs:.1f}")
            if mine < LEAST_SPEEDUP * theirs:
                misses.append(f"{family}, {name}: slower than the library")
    return cells


def time_long_texts(ours, family, misses):
    def seconds(unit, size, **options):
        data = unit.encode()
        text = (data * (size // len(data) + 1))[:size].decode(errors="ignore")
        return ours.call(encode=[text], offsets=False, quiet=True, **options)["seconds"]

    ours.load(tokenizer_file(family).parent)
    cells = [family]
    for name, unit in LONG_TEXTS.items():
        short, long = seconds(unit, MIB), seconds(unit, 16 * MIB)
        cells.append(f"{short * 1e3:.0f} / {long * 1e3:,.0f}")
        if long > MOST_GROWTH * 16 * short:
            misses.append(
                f"{family}, {name}: 16 times the text took {long / short:.0f} times as long"
            )
    return [*cells, f"{seconds(LONG_TEXTS['prose'], 16 * MIB, max_length=512) * 1e3:.1f}"]


def table(head, rows):
    lines = []
    for cells in (head, ["---", *["---:"] * (len(head) - 1)]):
        lines.append(f"| {' | '.join(cells)} |")
        print(lines[-1])
    for cells in rows:
        lines.append(f"| {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    print()
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docs", action="store_true", help=f"rewrite the tables of {PAGE.name}")
    updates_docs = parser.parse_args().docs
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    misses = []
    columns = [name + suffix for name in WORKLOADS for suffix in ("", ", with offsets")]
    with Ours() as ours:
        tables = [
            table(
                ["MB/s, inferd / library", "load, ms", "tables, MB", *columns],
                (compare(ours, family, misses) for family in REPOSITORIES),
            ),
            table(
                ["ms for 1 MiB / 16 MiB", *LONG_TEXTS, "16 MiB of prose, cut to 512 tokens"],
                (time_long_texts(ours, family, misses) for family in ("MiniLM", "XLM-R", "gpt2")),
            ),
        ]
    print(f"Targets: at least {LEAST_SPEEDUP} times the library's speed in every cell, and at most")
    print(f"{MOST_GROWTH} times the time for a byte in a text that is 16 times as long.")
    print("\n".join(f"MISSED {miss}" for miss in misses) or "All are met.")
    if updates_docs:
        PAGE.write_text(GENERATED.sub(lambda _: "\n".join(tables), PAGE.read_text()))
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
