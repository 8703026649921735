"""The docs as a reader meets them. A `bash` block runs anywhere; an `sh` block needs a GPU, a key or some minutes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mindgames
from mindgames.runtime.vllm_server import ENVIRONMENT

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "bash")], ids=lambda page: page.stem)
def test_the_commands_of_a_page_run_in_order(page, tmp_path):
    for name in ("tools", "data", "examples", "benchmarks"):
        (tmp_path / name).symlink_to(ROOT / name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "PYTHON": sys.executable, "BROWSER": "true"}
    script = ["bash", "-euxo", "pipefail", "-c", "\n".join(blocks(page, "bash"))]
    done = subprocess.run(script, cwd=tmp_path, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_tutorial_lists_every_other_page():
    tutorial = ROOT / "docs" / "tutorial.md"
    listed = tutorial.read_text().partition("## The rest of the manual")[2]
    assert [page for page in MANUAL if f"({page.relative_to(tutorial.parent)})" not in listed] == [tutorial]


def test_every_page_that_the_code_names_exists():
    folders = ("mindgames", "tools", "examples", "benchmarks")
    files = [file for name in folders for file in (ROOT / name).rglob("*") if file.suffix in (".py", ".sh", ".yaml")]
    named = {page for file in files for page in re.findall(r"\bdocs/[\w/]+\.md", file.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_readme_shows_its_example_whole():
    (shown,) = blocks(ROOT / "README.md", "python")
    assert (ROOT / "examples" / "stock.py").read_text().partition("\n\n")[2] == shown


def test_the_api_page_lists_every_public_name_and_its_example_runs():
    page = ROOT / "docs" / "api.md"
    for name in mindgames.__all__:
        assert getattr(mindgames, name)
        assert f"`{name}" in page.read_text()
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names["episode"].score > 15


def test_ms_swifts_own_commands_take_gpus_of_their_own_and_our_variables():
    (block,) = (block for block in blocks(ROOT / "docs" / "launchers.md", "sh") if "swift rollout" in block)
    server, trainer = (set(gpus.split(",")) for gpus in re.findall(r"CUDA_VISIBLE_DEVICES=(\S+)", block))
    assert not server & trainer
    assert [name for name, value in ENVIRONMENT.items() if f"{name}={value}" not in block] == []
