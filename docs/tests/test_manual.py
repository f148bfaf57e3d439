import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1]
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def blocks(language):
    """Those that open with a file's name belong to a walkthrough."""
    found = [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))
        if not re.match(r"(//|#) [\w-]+(\.\w+)+(:.*)?\n", text)
    ]
    assert found
    return found


def test_the_demo_agrees_with_numpy(tmp_path):
    done = subprocess.run(
        [sys.executable, DOCS / "examples/five_languages/demo.py", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("differs from NumPy's float64 result by") == 3


def test_the_chart_shows_the_pages_figures(bench):
    drawn = bench.shell(f"{sys.executable} {DOCS.parent}/benchmarks/chart.py").stdout
    assert drawn == (DOCS / "benchmarks.svg").read_text()


@pytest.mark.parametrize("text", blocks("contract"))
def test_each_contract_in_the_manual_parses(bench, text):
    printed = bench.ferrule(f"inspect {bench.contract(text)}").stdout
    for name in re.findall(r"^(?:kernel|device) \w+", text, re.M):
        assert name in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_link_leads_somewhere(page):
    for target, heading in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if heading:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


@pytest.mark.parametrize("text", blocks("cpp"))
def test_each_safe_source_in_the_manual_links(bench, text):
    source = bench.write("example.tile.cpp" if "ferrule/tile.hpp" in text else "example.simt.cpp", text)
    others = [str(DOCS / "examples/tile/gelu.py")] if "float gelu(float x);" in text else []
    bench.link(source, *others, "" if "FERRULE_UNSAFE" in text else "--strict", "--arch sm_90" * ("cluster(" in text))
    assert re.search(r'^(?:FERRULE_KERNEL\(.*?\)|extern "C" FERRULE_DEVICE) \w+ (\w+)', text, re.M)[1] in bench.bodies()


@pytest.mark.parametrize("text", blocks(r"(?:c\+\+|cmake)"))
def test_each_piece_of_a_host_program_in_the_manual_is_from_an_example(text):
    examples = (path.read_text() for path in DOCS.glob("examples/*/*") if path.is_file())
    assert any(" ".join(text.split()) in " ".join(example.split()) for example in examples)
