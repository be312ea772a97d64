"""Runs the manual's examples in a directory with a copy of models/, and checks its links and paths."""

import re
import shlex
import shutil

import pytest

from tests.cli.helpers import ROOT, invoke_command
from tfparser.importer import registry

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^(<!-- sketch -->\n)?```(\w*)\n(.*?)^```", re.M | re.S)


def parse_commands(script):
    """Return the arguments of each `tfparser` command in `script`."""
    parts = (part.strip().removeprefix("$ ") for line in script.splitlines() for part in line.split("&&"))
    return [shlex.split(part, comments=True)[1:] for part in parts if part.startswith("tfparser ")]


def find_examples(page):
    blocks = CODE_BLOCK.findall(page.read_text(encoding="utf-8"))
    return [
        (sketch, language, code) for sketch, language, code in blocks if language == "python" or parse_commands(code)
    ]


@pytest.mark.parametrize("page", list(filter(find_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    """A block marked as a sketch needs software that the tests do not have, and is only compiled."""
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_table", registry.get_all_handlers())  # Discards the handlers that examples add.
    namespace = {"__name__": "__main__"}
    for sketch, language, code in find_examples(page):
        if language == "python":
            program = compile(code, page.name, "exec")
            if not sketch:
                exec(program, namespace)
        elif language in ("sh", "bash", "console") and not sketch:
            for command in parse_commands(code):
                invoke_command(*command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = re.sub("`[^`]*`", "", CODE_BLOCK.sub("", page.read_text(encoding="utf-8")))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "CHANGELOG.md"], ids=lambda page: page.name)
def test_source_paths_and_scripts_exist(page):
    text = page.read_text(encoding="utf-8")
    paths = re.findall(r"[` ]((?:network|scripts|tests|tfparser)/[\w/]*(?:\.py)?)", text)
    paths += [module.replace(".", "/") + ".py" for module in re.findall(r"-m (scripts[\w.]+\w)", text)]
    assert [path for path in paths if not (ROOT / path).exists()] == []
