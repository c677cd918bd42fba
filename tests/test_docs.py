"""Runs every example, and every Python block and command in the manual."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest
from click.testing import CliRunner
from manual import PAGES, PARTITIONING_PAGE, RAY_PAGE, ROOT, get_code_blocks
from streams import BUILT_IN

from sail_strategies import SAILAutoPipeline
from sail_strategies.cli import main


def get_commands(page):
    lines = "".join(get_code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("sail-strategies ")]


# The Ray tests run their pages, on their cluster.
RUNNABLE_PAGES = [
    page
    for page in PAGES
    if page not in (RAY_PAGE, PARTITIONING_PAGE) and (get_code_blocks(page, "python") or get_commands(page))
]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    for name in ("strategies", "drift"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    return tmp_path


@pytest.mark.parametrize("page", RUNNABLE_PAGES, ids=lambda page: page.name)
def test_page_runs(page, working_directory):
    script = working_directory / "page.py"
    script.write_text("\n".join(get_code_blocks(page, "python")), "utf-8")
    runpy.run_path(str(script), run_name="__main__")
    for command in get_commands(page):
        result = CliRunner().invoke(main, shlex.split(command, comments=True)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output


def test_the_command_is_installed():
    command = shutil.which("sail-strategies", path=sysconfig.get_path("scripts"))
    assert "Usage: sail-strategies" in subprocess.check_output([command, "--help"], text=True)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs(example, working_directory, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked_path = page.parent / (target or page.name)
        assert linked_path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("strategy", BUILT_IN)
def test_strategy_diagrams_in_the_manual_match_the_code(strategy):
    diagram = str(SAILAutoPipeline(pipeline_strategy=strategy).strategy)
    assert diagram in (ROOT / "docs/strategies.md").read_text("utf-8")
