"""The manual's Python runs, its commands and options exist, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from fpmscope import load_rig
from fpmscope.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(
        page
        for name in ("docs", "calibration", "firmware_protocol")
        for page in (ROOT / name).rglob("*.md")
    ),
]
parametrize_pages = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix()
)


def extract_code_blocks(page, language):
    """Each block, padded so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    matches = re.finditer(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, match.start(1)) + match[1] for match in matches]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_code_blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_python_blocks_run_in_an_empty_directory(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in extract_code_blocks(page, "python"):
        exec(compile(block, page, "exec"), names)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_code_blocks(page, "toml")],
    ids=lambda page: page.name,
)
def test_rig_files_load(page, tmp_path):
    for block in extract_code_blocks(page, "toml"):
        (tmp_path / "rig.toml").write_text(block, encoding="utf-8")
        load_rig(tmp_path / "rig.toml")


@parametrize_pages
def test_commands_and_their_options_exist(page):
    program = typer.main.get_command(app)
    text = page.read_text(encoding="utf-8")
    for line in re.findall(r"(?:^    |`)fpmscope ([^`#\n]+)", text, re.MULTILINE):
        arguments = [argument.strip("[]") for argument in shlex.split(line)]
        command = program if arguments[0].startswith("-") else program.commands.get(arguments[0])
        assert command, line
        known_options = {
            name for option in command.params for name in (*option.opts, *option.secondary_opts)
        }
        assert {argument for argument in arguments if re.match(r"--?[a-z]", argument)} <= {
            *known_options,
            "--help",
        }, line


@parametrize_pages
def test_link_targets_exist(page):
    for target, anchor in re.findall(
        r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{target}#{anchor}"
