"""Checks of the manual's links, command examples and alert example against the product."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer

from streamdiv.cli.main import build_app
from streamdiv.core.alerts import Alert

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8"))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_documented_commands_and_options_exist():
    commands = typer.main.get_command(build_app()).commands
    text = "\n".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", " ")
    code = "\n".join(CODE_BLOCK_PATTERN.findall(text) + re.findall(r"`([^`\n]+)`", CODE_BLOCK_PATTERN.sub("", text)))
    command_lines = re.findall(r"^(?:\$ )?streamdiv ([a-z][^#\n]*)", code, re.MULTILINE)
    assert command_lines
    for line in command_lines:
        name, *words = shlex.split(line)
        options = {
            option for parameter in commands[name].params for option in parameter.opts + parameter.secondary_opts
        }
        assert {word for word in words if word.startswith("--")} <= options, line


def test_readme_lists_every_page():
    readme = read_prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"](docs/{page.name}) |" not in readme] == []


def test_example_alert_has_every_field():
    example = re.search(r"```json(.*?)```", (ROOT / "docs/alerts.md").read_text("utf-8"), re.DOTALL)[1]
    assert Alert.model_validate_json(example).model_dump(mode="json") == json.loads(example)
