"""Runs the socket tests of each release, as git has them, against $INFERD.

The arguments go to pytest.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
RELEASES = HERE / "releases.toml"


def git(*args):
    return subprocess.run(["git", "-C", ROOT, *args], capture_output=True)


def why_missing(commit):
    if not shutil.which("git"):
        return "git is not installed"
    if git("cat-file", "-e", f"{commit}^{{commit}}").returncode == 0:
        return None
    if not (ROOT / ".git").exists():
        return "this tree has no .git; run the target in a clone"
    shallow = git("rev-parse", "--is-shallow-repository")
    if shallow.stdout.strip() == b"true":
        return "this clone is shallow; run `git fetch --unshallow`"
    return shallow.stderr.decode().strip() or "this clone's history lacks that commit"


def unpack(commit, tree):
    archive = git("archive", commit, "tests", "examples", "pyproject.toml")
    archive.check_returncode()
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    # A test that a generated page is current must read the page of the program under test.
    (tree / "docs").symlink_to(ROOT / "docs")


def passes(tree, exceptions, pytest_args):
    env = os.environ | {"PYTHONPATH": str(HERE), "RELEASED_EXCEPTIONS": json.dumps(exceptions)}

    def pytest(*args, **options):
        command = [sys.executable, "-m", "pytest", "-p", "exceptions_plugin", *args]
        return subprocess.run(command, cwd=tree, env=env, **options).returncode == 0

    if exceptions and not pytest("--collect-only", *exceptions, stdout=subprocess.DEVNULL):
        print(f"An exception in {RELEASES.name} is no test of this release.", file=sys.stderr)
        return False
    return pytest(*pytest_args)


def main():
    failed = []
    for name, release in tomllib.loads(RELEASES.read_text()).items():
        commit = release["commit"]
        if reason := why_missing(commit):
            return f"Cannot take the tests of {name} from commit {commit[:7]}: {reason}."
        print(f"The tests of {name}, from commit {commit[:7]}:", flush=True)
        with tempfile.TemporaryDirectory() as tree:
            unpack(commit, Path(tree))
            if not passes(tree, release.get("exceptions", {}), sys.argv[1:]):
                failed.append(name)
    return f"The tests of {', '.join(failed)} failed." if failed else None


if __name__ == "__main__":
    sys.exit(main())
