"""Our renderer of chat templates, through tests/tools/render_template.c."""

import json
import os
import subprocess
from pathlib import Path


class Renderer:
    """The tool, which lies beside the daemon. Leaving it checks that it ends cleanly."""

    def __enter__(self):
        program = Path(os.environ.get("INFERD", "build/inferd")).with_name("render_template")
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert self.process.returncode == 0

    def render(self, source, variables=None, plain=(), **limits):
        """The tool's reply. `plain` names the variables that are a user's."""
        request = {
            "source": source,
            "variables": variables or {},
            "plain": dict.fromkeys(plain, True),
        }
        self.process.stdin.write(json.dumps(request | limits).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())


def with_plain_in_guillemets(reply):
    text, bounds = reply["text"].encode(), reply["plain"]
    parts = [text[start:end].decode() for start, end in zip([0, *bounds], [*bounds, None])]
    return "".join(f"«{part}»" if index % 2 else part for index, part in enumerate(parts))
