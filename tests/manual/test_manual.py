"""The manual names files, headings and options that exist, and its Python runs."""

import re
import subprocess
import sys

import pytest

from support import ROOT, run_inferd

PAGES = sorted(
    str(page.relative_to(ROOT))
    for pattern in ("*.md", "docs/*.md", "examples/*/*.md")
    for page in ROOT.glob(pattern)
)
# A path may have `*` or NAME for any name.
PATH = re.compile(
    r"(?<![\w/.-])(?:\.ci|config|docs|examples|generate|ir|mk|runtime|server|task|tests)/[\w./*-]*[\w/*]"
)


def read(page):
    return (ROOT / page).read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_paths_exist(page):
    paths = PATH.findall(read(page))
    assert [p for p in paths if not any(ROOT.glob(re.sub(r"\bNAME\b", "*", p)))] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    def is_broken(link):
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert list(filter(is_broken, re.findall(r"\]\((?!https?:)([^)\s]+)\)", read(page)))) == []


def test_the_readme_lists_every_page():
    assert [p for p in PAGES if p.startswith("docs/") and f"({p})" not in read("README.md")] == []


@pytest.mark.parametrize("page", [page for page in PAGES if "/performance-" in page])
def test_the_readme_has_the_measured_speed_up(page):
    measured = re.search(r"At 1 thread, the geometric mean .*? \*\*(.+?)x\*\*", read(page))
    assert f"[{measured[1]} times]({page})" in " ".join(read("README.md").split())


def test_every_option_is_described():
    for command in re.findall(r"^  inferd (\w+)", run_inferd("--help").stdout, re.MULTILINE):
        name = {"serve": "configuration", "tritonserver": "tritonserver"}.get(command, "commands")
        page, lines = read(f"docs/{name}.md"), run_inferd(command, "--help").stdout
        leading = re.findall(r"^ ((?: --[\w-]+)+)", lines, re.MULTILINE)
        options = "".join(leading).split()
        assert set(options) - {"--help", "--help-markdown"} <= set(re.findall(r"`(--[\w-]+)", page))


def test_the_python_snippets_see_a_seven(serve):
    server = serve(ROOT / "examples" / "digits")
    plain, triton = re.findall(r"```python\n(.*?)```", read("docs/python.md"), re.DOTALL)
    for snippet in (plain, triton):
        code = snippet.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}")
        assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "7\n"
