"""Writes the first inputs of the fuzzer of texts into a folder."""

import sys
from pathlib import Path

from support.tokenizing import BLOCKS, random_texts

for index, text in enumerate(random_texts(1, 250, ["<s>", "<mask>", "<end>", "fox"], BLOCKS)):
    Path(sys.argv[1], str(index)).write_bytes(bytes([index, index // 16]) + text.encode())
