"""Saves transformers' greedy answers for the models that are named on the command line."""

import json
import sys

import numpy as np
import torch
import transformers

from models.decoder_folders import FOLDERS, REPOSITORIES, answers_file, story
from models.recipes.decoders import checkpoint, load

QUESTIONS = [
    "Explain how a bicycle's gears work.",
    "Write a short story about a lighthouse keeper who loses her keys.",
    "What are the main differences between rivers and canals?",
    "Write a Python function that merges two sorted lists, and explain it.",
    "Give me a recipe for tomato soup for 4 people.",
    "Why is the sky blue by day and red at sunset?",
    "Plan a weekend in Zürich, with a café for each morning ☕",
    "List ten animals of the desert, and say what each eats.",
    "A train covers 180 km in 2.5 hours. Work out its speed, step by step.",
    "Write a polite letter that asks a landlord to mend the heating.\n\nSign it as Ada.",
]
OPENINGS = [
    "The old bridge over the river was",
    "In 1887, a clockmaker from Geneva",
    "To bake a good loaf of bread, you first",
    "The committee met on Tuesday and decided that",
    "def merge(left, right):",
    "She opened the door of the café and",
    "Scientists who study the deep sea have found",
    "Q: How far away is the moon?\nA:",
    "After three days of rain, the match",
    "One",
]
REAL_TOKENS = 64
# Prompts that end before the window, just past it and far past it.
TINY_PROMPTS, TINY_TOKENS = (1, 5, 9, 70), 24


def greedy(model, prompt, count, end=None):
    """The tokens, and the log-probabilities of the whole vocabulary before each."""
    tokens, rows, cache = [], [], None
    while len(tokens) < count and end not in tokens:
        new = torch.tensor([tokens[-1:] or prompt])
        result = model(new, past_key_values=cache, use_cache=True, logits_to_keep=1)
        cache = result.past_key_values
        rows.append(result.logits[0, -1].log_softmax(-1))
        tokens.append(int(rows[-1].argmax()))
    return tokens, torch.stack(rows)


def real_answers(model, source):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    for text in QUESTIONS if tokenizer.chat_template else OPENINGS:
        request = {"prompt": text}
        if tokenizer.chat_template:
            request = {"messages": [{"role": "user", "content": text}]}
            text = tokenizer.apply_chat_template(
                request["messages"], add_generation_prompt=True, tokenize=False
            )
        prompt = tokenizer(text)["input_ids"]
        tokens, _ = greedy(model, prompt, REAL_TOKENS, tokenizer.eos_token_id)
        text = tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        ended = tokens[-1] == tokenizer.eos_token_id
        yield {"request": request, "prompt": prompt, "tokens": tokens, "text": text, "ended": ended}


def tiny_answers(model, source):
    for length in TINY_PROMPTS:
        prompt = np.random.default_rng(length).integers(3, model.config.vocab_size, length).tolist()
        tokens, rows = greedy(model, prompt, TINY_TOKENS)
        yield {"prompt": prompt, "tokens": tokens, "logprobs": rows.tolist()}


def long_answer():
    prompt = (story() * 12)[:8000]
    with checkpoint("smollm2") as source:
        tokens, rows = greedy(load(source, "sdpa"), prompt, 16)
    return {"prompt": prompt, "tokens": tokens, "logprobs": rows.amax(-1).tolist()}


def model_answers(name):
    answer = real_answers if name in REPOSITORIES else tiny_answers
    with checkpoint(name) as source:
        return list(answer(load(source, "eager"), source))


def save(name):
    with torch.no_grad():
        answers = long_answer() if name == "long" else model_answers(name)
    FOLDERS.mkdir(parents=True, exist_ok=True)
    partial = answers_file(name).with_suffix(".partial")
    partial.write_text(json.dumps(answers))
    partial.rename(answers_file(name))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        save(name)
