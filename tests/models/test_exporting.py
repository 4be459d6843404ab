"""The manual's Python for exporting a model makes files that inferd can serve."""

import re
import subprocess
import sys

import pytest

from support import ROOT, run_inferd

SNIPPETS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/exporting.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("snippet", SNIPPETS, ids=range(len(SNIPPETS)))
def test_an_export_runs(snippet, tmp_path):
    subprocess.run([sys.executable, "-c", snippet], cwd=tmp_path, check=True)
    (model,) = tmp_path.glob("*.onnx")
    done = run_inferd("bench", model, "--runs", 1)
    assert done.returncode == 0, done.stderr
