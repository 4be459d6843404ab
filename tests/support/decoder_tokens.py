"""The tokenizer of the tiny decoders. Most ids are one byte, so random ones split characters."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from support.text_models import write_files

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END_OF_TEXT, START, END = range(3)
VOCABULARY = 304
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
# Each prefix of these is a token too, so some hold a character and a part of the next.
_WORDS = "user|assistant|system| the| cat| sat| on| mat|é|世界|😀| hello| good| day"


def tokenizer():
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces, merges = [*SPECIAL, *sorted(spelling.alphabet())], []
    for word, _ in (spelling.pre_tokenize_str(word)[0] for word in _WORDS.split("|")):
        for end in range(2, len(word) + 1):
            if word[:end] not in pieces and len(pieces) < VOCABULARY:
                pieces.append(word[:end])
                merges.append((word[: end - 1], word[end - 1]))
    assert len(pieces) == VOCABULARY
    made = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, merges))
    made.add_special_tokens(SPECIAL)
    made.pre_tokenizer, made.decoder = spelling, decoders.ByteLevel()
    return made


def save_tokenizer(folder):
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": CHATML,
        "bos_token": SPECIAL[START],
        "eos_token": SPECIAL[END],
        "pad_token": SPECIAL[END_OF_TEXT],
    }
    files = {"tokenizer.json": tokenizer().to_str(), "tokenizer_config.json": config}
    return write_files(folder, files)


def encode(text):
    return tokenizer().encode(text).ids


def decode(tokens):
    """Without special tokens, and with U+FFFD for what is not UTF-8."""
    return tokenizer().decode(tokens)


def chat_prompt(messages):
    """The ids that the template gives, for messages that spell no special token."""
    turns = [f"<|im_start|>{turn['role']}\n{turn['content']}<|im_end|>\n" for turn in messages]
    return encode("".join(turns) + "<|im_start|>assistant\n")
