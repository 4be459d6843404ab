"""Embeds sentences of mixed length on one thread: inferd over HTTP, and ONNX Runtime in process."""

import argparse
import base64
import functools
import os
import random
import re
import sys
import time

import numpy as np
import tokenizers

from bench import rivals
from bench.run import describe_machine
from models import catalog, text_folders
from support import ROOT, Server

TARGET, SENTENCES, WARMUP_ROUNDS = 1.2, 200, 2
PAGE = ROOT / "docs" / "tasks.md"
VOCABULARY = """the a of and to in that it was for on with as by at from but not they she we ferry
harbour storm clock bread kitchen river mountain letter window garden morning evening winter train
left reached repaired kept rises wrote opened walked carried remembered believed quickly almost
never before after between warm perfect dreadful narrow ancient unremarkable thermodynamics, again.
Copenhagen 1984 well-known don't"""
WORDS = VOCABULARY.split()


def sentences(seed):
    """The median has 16 words."""
    rng = random.Random(seed)
    lengths = (min(max(round(rng.lognormvariate(2.77, 0.65)), 3), 100) for _ in range(SENTENCES))
    return [" ".join(rng.choices(WORDS, k=length)) for length in lengths]


def through_inferd(server, texts):
    body = {"model": "minilm", "input": texts, "encoding_format": "base64"}
    vectors = (item["embedding"] for item in server.post("/v1/embeddings", body)["data"])
    return np.array([np.frombuffer(base64.b64decode(vector), np.float32) for vector in vectors])


def through_python(tokenizer, run, batch, texts):
    encoded = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    order = sorted(range(len(texts)), key=lambda i: len(encoded[i]))
    vectors = np.empty((len(texts), 384), np.float32)
    for first in range(0, len(order), batch):
        chosen = order[first : first + batch]
        ids = np.zeros((len(chosen), len(encoded[chosen[-1]])), np.int64)
        for row, i in enumerate(chosen):
            ids[row, : len(encoded[i])] = encoded[i]
        mask = np.int64(ids > 0)
        [states] = run({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        vectors[chosen] = np.matmul(np.float32(mask)[:, None], states)[:, 0]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def python_engines(folder):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    for variant in ("", "fused"):
        [run] = rivals.ort(catalog.path("minilm"), variant, None, 1, 1)
        for batch in (1, 8, 32):
            way = f"sorted batches of {batch}" if batch > 1 else "one by one"
            yield f"Python, {way}", functools.partial(through_python, tokenizer, run, batch)


def take_turns(engines, rounds):
    times = [[] for _ in engines]
    for seed in range(WARMUP_ROUNDS + rounds):
        texts, answers = sentences(seed), []
        for (_, embed), own in zip(engines, times):
            started = time.perf_counter()
            answers.append(embed(texts))
            own.append((time.perf_counter() - started) * 1e3)
            np.testing.assert_allclose(answers[-1], answers[0], atol=1e-4)
    times, best = np.array(times)[:, WARMUP_ROUNDS:], {}
    for (name, _), own in zip(engines, times):
        # Within a round, since the sentences and the machine's pace change from one to the next.
        result = np.median(own / times[0]), np.median(own)
        best[name] = min(best.get(name, result), result)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--docs", action="store_true", help="put the results in the page")
    options = parser.parse_args()
    folder = text_folders.minilm()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    with Server(f"minilm={folder}", "--threads", 1) as server:
        engines = [("inferd", functools.partial(through_inferd, server)), *python_engines(folder)]
        times = take_turns(engines, options.rounds)
    _, ours = times.pop("inferd")
    lines = ["| | ms | over inferd's |", "|---|--:|--:|", f"| inferd | {ours:,.0f} | |"]
    lines += [f"| {name} | {ms:,.0f} | {ratio:.2f} |" for name, (ratio, ms) in times.items()]
    text = "\n".join([*lines, "", f"{describe_machine()['cpu']}."])
    speedup = min(times.values())[0]
    print(text, f"{speedup:.2f}x the best of them; the target is {TARGET}x", sep="\n")
    if options.docs:
        place = r"(?s)(?<=<!-- texts -->\n).*?(?=<!-- end -->)"
        PAGE.write_text(re.sub(place, f"\n{text}\n\n", PAGE.read_text(), count=1))
    return bool(speedup < TARGET)


if __name__ == "__main__":
    sys.exit(main())
