"""The programs of tests/tools/, which lie beside the daemon and answer a line of JSON at a time."""

import json
import subprocess
from pathlib import Path

from support.server import INFERD


class Tool:
    """Leaving it checks that it ends cleanly."""

    name = ""

    def __enter__(self):
        program = Path(INFERD).with_name(self.name)
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert self.process.returncode == 0

    def ask(self, request):
        """The first line of the answer."""
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        return self.process.stdout.readline()
