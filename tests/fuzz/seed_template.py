"""Writes the first inputs of the fuzzer of chat templates into a folder."""

import sys
from pathlib import Path

from support.chat_templates import TEMPLATES
from support.random_templates import random_template

for index, source in enumerate([*TEMPLATES.values(), *map(random_template, range(600))]):
    Path(sys.argv[1], str(index)).write_text(source)
