"""What training in a session costs, beside inference and PyTorch, and what adapters cost."""

import argparse
import os
import random
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from bench.report import GENERATED
from bench.run import CORES, describe_machine
from models import catalog, text_folders
from support import ROOT, Server, randn
from support.sessions import Session
from support.tensors import encode_all

PAGE = ROOT / "docs" / "training.md"
HEAD_TARGET, STEP_TARGET, REQUEST_TARGET, MEMORY_TARGET = 2, 1.3, 1.1, 1.2
BATCH, HEAD_STEPS, RANK, ALPHA, ADAPTERS = 8, 50, 8, 16, 1000
LAYERS = {
    "q and v": ["q_lin", "v_lin"],
    "all layers": ["q_lin", "k_lin", "v_lin", "out_lin", "lin1", "lin2"],
}
TEXT_TOKENS = {"64": [64], "128": [128], "10 to 40": range(10, 41)}
REQUEST_TOKENS, REQUEST_ROUND_TOKENS = (16, 128), 512
# Each is one token.
WORDS = "the a film story was is not very good bad dull warm and but we they loved hated".split()  # noqa: SIM905
SPIN_SECONDS = 0.25  # PyTorch's threads keep their cores for nearly this long after a step


def text_of(tokens, rng):
    return " ".join(rng.choices(WORDS, k=tokens - 2))


def lora(layers):
    return {"match": [f"*/{layer}/*" for layer in LAYERS[layers]], "rank": RANK, "alpha": ALPHA}


def one_round(sides, number, pause):
    times = []
    for side in sides:
        time.sleep(pause)
        started = time.perf_counter()
        side(number)
        times.append((time.perf_counter() - started) * 1e3)
    return times


def take_turns(ours, other, rounds, pause=0):
    """Each side's median in ms, and the median of ours over the other's within a round."""
    times = np.array([one_round((ours, other), number, pause) for number in range(1 + rounds)])[1:]
    return *np.median(times, 0), np.median(times[:, 0] / times[:, 1])


def head(threads, rounds):
    inputs = encode_all({"input": randn(BATCH, 3, 224, 224)})
    loss = {"cross_entropy": "logits", "labels": list(range(BATCH))}
    body = {"inputs": inputs, "loss": loss, "weights": "fc.*", "steps": HEAD_STEPS}
    with Server(catalog.path("resnet18"), "--threads", threads) as server:
        *ms, ratio = take_turns(
            lambda _: server.post(f"{Session(server).path}/train", body),
            lambda _: server.post("/infer", {"inputs": inputs, "encoding": "b64"}),
            3 * rounds,
        )
    yield f"{HEAD_STEPS} steps on ResNet-18's head", "one `/infer`", *ms, ratio, HEAD_TARGET


class LowRank(torch.nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.a = torch.nn.Parameter(torch.randn(base.in_features, RANK) / base.in_features**0.5)
        self.b = torch.nn.Parameter(torch.zeros(RANK, base.out_features))

    def forward(self, x):
        return self.base(x) + (x @ self.a * (ALPHA / RANK)) @ self.b


def pytorch_trainer(layers):
    """With no dropout, as the exported model has none."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(text_folders.SST2)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(text_folders.SST2)
    model.eval().requires_grad_(False)
    for name, module in list(model.named_modules()):
        if name.rpartition(".")[2] in LAYERS[layers]:
            model.set_submodule(name, LowRank(module))
    optimizer = torch.optim.AdamW(p for p in model.parameters() if p.requires_grad)

    def step(texts, labels):
        optimizer.zero_grad()
        tokens = tokenizer(texts, padding=True, return_tensors="pt")
        loss = model(**tokens, labels=torch.tensor(labels)).loss
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def session_trainer(server, layers):
    session = Session(server)

    def step(texts, labels):
        loss = {"cross_entropy": "logits", "labels": labels}
        body = {"lora": lora(layers), "optimizer": {"name": "adamw"}}
        return session.train(text=texts, loss=loss, **body)["losses"][0]

    return step


def on_new_texts(step, lengths, seed):
    """So that nothing is kept from an earlier step."""
    rng = random.Random(seed)
    texts = [text_of(rng.choice(lengths), rng) for _ in range(BATCH)]
    return step(texts, rng.choices([0, 1], k=BATCH))


def steps(threads, rounds):
    torch.set_num_threads(threads)
    with Server(text_folders.exported(text_folders.SST2), "--threads", threads) as server:
        for layers in LAYERS:
            trainers = session_trainer(server, layers), pytorch_trainer(layers)
            losses = [on_new_texts(step, range(5, 12), 0) for step in trainers]
            np.testing.assert_allclose(*losses, rtol=1e-3)
            for tokens, lengths in TEXT_TOKENS.items():
                sides = [partial(on_new_texts, step, lengths) for step in trainers]
                *ms, ratio = take_turns(*sides, rounds, SPIN_SECONDS)
                name = f"A LoRA step, {layers}, {BATCH} texts of {tokens} tokens"
                yield name, "PyTorch's", *ms, ratio, 1 / STEP_TARGET


def adapter_file(server, layers):
    session = Session(server)
    session.train(text=["good"], loss={"cross_entropy": "logits", "labels": [0]}, lora=lora(layers))
    return session.download()


def folder_with_adapters(root, names):
    """`names` has the names of each kind of adapter."""
    base = text_folders.exported(text_folders.SST2)
    folder = shutil.copytree(base, Path(root, "model"), copy_function=os.symlink)
    (folder / "adapters").mkdir()
    with Server(base) as server:
        for layers, stems in names.items():
            file = adapter_file(server, layers)
            for stem in stems:
                (folder / "adapters" / f"{stem}.safetensors").write_bytes(file)
    return folder


def requests(threads, rounds):
    def ask(body, _):
        server.post("/infer", body)

    with tempfile.TemporaryDirectory() as root:
        folder = folder_with_adapters(root, {layers: [layers.split()[0]] for layers in LAYERS})
        with Server(folder, "--threads", threads) as server:
            for layers in LAYERS:
                for tokens in REQUEST_TOKENS:
                    body = {"text": text_of(tokens, random.Random(0))}
                    sides = partial(ask, body | {"adapter": layers.split()[0]}), partial(ask, body)
                    *ms, ratio = take_turns(*sides, rounds * REQUEST_ROUND_TOKENS // tokens)
                    name = f"A request with an adapter, {layers}, {tokens} tokens"
                    yield name, "the base", *ms, ratio, REQUEST_TARGET


def memory():
    """The megabytes that the adapters add once each has served, and those of their files."""

    def resident(folder, adapters):
        with Server(folder, "--threads", 1) as server:
            for choice in {}, *({"adapter": name} for name in adapters):
                server.post("/infer", {"text": "a good film"} | choice)
            return server.status("VmRSS") * 1024

    names = [f"customer-{i}" for i in range(ADAPTERS)]
    with tempfile.TemporaryDirectory() as root:
        folder = folder_with_adapters(root, {"q and v": names})
        files = sum(file.stat().st_size for file in (folder / "adapters").iterdir())
        added = resident(folder, names) - resident(text_folders.exported(text_folders.SST2), [])
    return added / 1e6, files / 1e6


TIMED = {"head": head, "steps": steps, "requests": requests}


def verdict(ratio, most):
    return f"the target of {most:.2f} is {'met' if ratio <= most else 'MISSED'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [*TIMED, "memory"]
    parser.add_argument("--parts", nargs="+", choices=everything, default=everything)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2][: len(CORES)])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--docs", action="store_true", help=f"write the table to {PAGE.name}")
    options = parser.parse_args()
    if options.docs and options.parts != everything:
        parser.error("--docs takes all the parts")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    transformers.logging.disable_progress_bar()
    lines = ["| | threads | ms | against | ms | ratio |", "|---|--:|--:|---|--:|--:|"]
    print(*lines, sep="\n")
    is_met = True
    for part in (TIMED[name] for name in options.parts if name in TIMED):
        for threads in options.threads:
            os.sched_setaffinity(0, CORES[-threads:])
            for name, other, ms, other_ms, ratio, most in part(threads, options.rounds):
                cells = name, threads, f"{ms:,.1f}", other, f"{other_ms:,.1f}", f"{ratio:.2f}"
                lines.append(f"| {' | '.join(map(str, cells))} |")
                print(lines[-1], verdict(ratio, most), flush=True)
                is_met &= ratio <= most
    if "memory" in options.parts:
        added, files = memory()
        lines += ["", f"{ADAPTERS:,} adapters for q and v add {added:,.0f} MB of resident memory, "]
        lines[-1] += f"{added / files:.2f} times their files' {files:,.0f} MB."
        print(lines[-1], verdict(added / files, MEMORY_TARGET))
        is_met &= added / files <= MEMORY_TARGET
    if options.docs:
        machine = f"Measured on {describe_machine()['cpu']}, with PyTorch {torch.__version__}."
        text = "\n".join(["", *lines, "", machine, "", ""])
        PAGE.write_text(GENERATED.sub(lambda _: text, PAGE.read_text()))
    return not is_met


if __name__ == "__main__":
    sys.exit(main())
