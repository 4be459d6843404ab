"""Generates with SmolLM2-135M: inferd over HTTP, and onnxruntime-genai in process.

The two sides of each row take turns, and the row has the medians of the rounds.
"""

import argparse
import functools
import importlib.metadata
import itertools
import json
import math
import random
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import tokenizers

from bench import streams
from bench.run import describe_machine
from bench.streams import Stream
from bench.texts import WORDS
from models import decoder_folders
from support import INFERD, ROOT, Server
from support.oracles import import_onnxruntime

DECODING, PROMPT, MEMORY_RATE, EIGHT_STREAMS, REPEATED, GROWTH = 1.2, 1.0, 0.85, 4.0, 0.1, 1.02
INT4, FLOAT32 = "smollm2-genai-int4", "smollm2-genai-fp32"
ROUNDS_AT_DEPTH = {128: 7, 2048: 5}
MEMORY_ROUNDS = 15  # on a shared host the memory's rate changes from second to second
TOKENS, WARMUPS = 64, 2
# The rival takes a long prompt sooner in pieces of this size than whole, which is its default.
RIVAL_PIECE = 128
# Long enough for the threads of the side that has just run to stop spinning.
PAUSE = 0.1
PAGE = ROOT / "docs" / "generation.md"
READ_RATE = Path(INFERD).with_name("read-rate")


@dataclass
class Row:
    title: str
    threads: int
    pairs: list  # ours and the other's, for each round
    against: str
    target: float
    at_most: bool = False

    @property
    def ratio(self):
        """Within a round, since the machine's pace changes from one to the next."""
        return np.median([ours / other for ours, other in self.pairs])

    @property
    def met(self):
        return self.ratio <= self.target if self.at_most else self.ratio >= self.target

    def __str__(self):
        ours, other = (f"{x:,.{int(x < 100)}f}" for x in np.median(self.pairs, axis=0))
        cells = self.title, self.threads, ours, self.against, other, f"{self.ratio:.2f}"
        return f"| {' | '.join(map(str, cells))} |"


_numbers = itertools.count(1000)


@functools.cache
def _tokenizer():
    return tokenizers.Tokenizer.from_file(str(decoder_folders.folder(INT4) / "tokenizer.json"))


def fresh_prompt(length):
    """No two begin with the same token."""
    number = next(_numbers)
    text = " ".join(random.Random(number).choices(WORDS, k=length))
    return [number, *_tokenizer().encode(text).ids][:length]


def serve(name, threads, *flags):
    server = Server(f"m={decoder_folders.folder(name)}", "--threads", threads, *flags)
    try:
        streams.run(server, [Stream(fresh_prompt(128), 8) for _ in range(WARMUPS)])
    except BaseException:
        server.kill()
        raise
    return server


def generate(server, prompt, count):
    time.sleep(PAUSE)
    return streams.run(server, [Stream(prompt, count)])[0]


class Rival:
    """Its cache is just long enough and made before the clock starts, and it decodes no text."""

    def __init__(self, threads):
        import_onnxruntime()
        import onnxruntime_genai

        self.genai = onnxruntime_genai
        self.genai.disable_telemetry_events()
        config = self.genai.Config(str(decoder_folders.folder(INT4)))
        session = {"intra_op_num_threads": threads, "inter_op_num_threads": 1}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
        self.model = self.genai.Model(config)
        for _ in range(WARMUPS):
            self.rates(fresh_prompt(128))

    def rates(self, prompt):
        """Tokens a second, of the prompt and of decoding."""
        length = len(prompt) + TOKENS
        params = self.genai.GeneratorParams(self.model)
        search = {"do_sample": False, "min_length": length, "max_length": length}
        params.set_search_options(**search, chunk_size=RIVAL_PIECE)
        generator = self.genai.Generator(self.model, params)
        time.sleep(PAUSE)
        started = time.perf_counter()
        generator.append_tokens(prompt)
        generator.generate_next_token()
        first = time.perf_counter()
        for _ in range(TOKENS - 1):
            generator.generate_next_token()
        ended = time.perf_counter()
        assert len(generator.get_sequence(0)) == length
        return len(prompt) / (first - started), (TOKENS - 1) / (ended - first)


def against_rival(depth, threads, rounds):
    rival, ours, theirs = Rival(threads), [], []
    with serve(INT4, threads) as server:
        for _ in range(rounds or ROUNDS_AT_DEPTH[depth]):
            stream = generate(server, fresh_prompt(depth), TOKENS)
            assert stream.usage("cached_tokens") == 0
            ours.append((depth / stream.wait, streams.decode_rate([stream])))
            theirs.append(rival.rates(stream.prompt))
    titles = f"int4 prompt of {depth:,}", f"int4 decoding at depth {depth:,}"
    for title, target, *sides in zip(titles, (PROMPT, DECODING), zip(*ours), zip(*theirs)):
        pairs = list(zip(*sides))
        yield Row(f"{title}, tokens/s", threads, pairs, "onnxruntime-genai", target)


def matrix_bytes(name):
    """What a token reads. The embeddings are the last product's matrix too."""
    graph = onnx.load(decoder_folders.folder(name) / "model.onnx", load_external_data=False).graph
    matrices = [w for w in graph.initializer if len(w.dims) == 2 and not w.name.endswith("_cache")]
    return 4 * sum(math.prod(matrix.dims) for matrix in matrices)


def bandwidth(threads, rounds):
    size, pairs = matrix_bytes(FLOAT32), []
    with serve(FLOAT32, threads) as server:
        for _ in range(rounds or MEMORY_ROUNDS):
            ours = size * streams.decode_rate([generate(server, fresh_prompt(8), TOKENS)])
            time.sleep(PAUSE)
            memory = float(subprocess.check_output([READ_RATE, str(threads)]))
            pairs.append((ours / 1e9, memory / 1e9))
    yield Row("float32 weights read, GB/s", threads, pairs, "a plain read of 1 GB", MEMORY_RATE)


def batching(threads, rounds):
    def rate(server, count):
        batch = [Stream(fresh_prompt(4), TOKENS) for _ in range(count)]
        return streams.decode_rate(streams.run(server, batch, at_once=count))

    with serve(FLOAT32, threads) as server:
        pairs = [(rate(server, 8), rate(server, 1)) for _ in range(rounds or 3)]
    yield Row("eight float32 streams, tokens/s", threads, pairs, "one stream", EIGHT_STREAMS)


def prefix(threads, rounds):
    pairs = []
    with serve(INT4, threads) as server:
        for _ in range(rounds or 3):
            prompt = fresh_prompt(1000)
            fresh, repeated = (generate(server, prompt, 1).wait * 1e3 for _ in range(2))
            pairs.append((repeated, fresh))
    title = "first token of a repeated prompt of 1,000, ms"
    yield Row(title, threads, pairs, "a fresh prompt", REPEATED, at_most=True)


def memory(threads, rounds):
    """The cache holds some 700 tokens, so the first hundred streams fill it several times."""
    resident = []
    with serve(INT4, threads, "--kv-cache", "32M") as server:
        for hundred in range(10):
            batch = [
                Stream(fresh_prompt(8 + n % 27), 40 if n % 3 == 0 else 2 + n % 7, leaves=n % 3 == 0)
                for n in range(100 * hundred, 100 * hundred + 100)
            ]
            streams.run(server, batch, at_once=8)
            resident.append(server.status("VmRSS") * 1024 / 1e6)
    title = "resident MB after 1,000 streams, a third abandoned"
    yield Row(title, threads, [(resident[-1], resident[0])], "after 100", GROWTH, at_most=True)


PARTS = {f"depth{depth}": functools.partial(against_rival, depth) for depth in ROUNDS_AT_DEPTH}
PARTS |= {part.__name__: part for part in (bandwidth, batching, prefix, memory)}
ON_MOST_THREADS_ONLY = ("prefix", "memory")


def write_page(rows):
    lines = ["| | threads | inferd | against | its figure | ratio |", "|---|--:|--:|---|--:|--:|"]
    version = importlib.metadata.version("onnxruntime-genai")
    lines += [*map(str, rows), "", f"{describe_machine()['cpu']}; onnxruntime-genai {version}."]
    place = r"(?s)(?<=<!-- generation -->\n).*?(?=<!-- end -->)"
    page, found = re.subn(place, "\n".join(["", *lines, "", ""]), PAGE.read_text(), count=1)
    assert found, f"{PAGE} has no place for the table"
    PAGE.write_text(page)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, help="in place of each part's own number")
    parser.add_argument("--docs", action="store_true", help="put the results in the page")
    options = parser.parse_args()
    if options.docs and options.parts != list(PARTS):
        parser.error("the page takes the results of all parts")
    decoder_folders.prepare([INT4, FLOAT32])
    rows = []
    for part in options.parts:
        for threads in [max(options.threads)] if part in ON_MOST_THREADS_ONLY else options.threads:
            for row in PARTS[part](threads, options.rounds):
                target = f"{'at most ' * row.at_most}{row.target}"
                print(row, f"the target is {target}{'' if row.met else ': MISSED'}", flush=True)
                rows.append(row)
    if options.docs:
        write_page(rows)
    return not all(row.met for row in rows)


if __name__ == "__main__":
    sys.exit(main())
