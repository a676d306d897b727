"""The manual's links lead somewhere, its snippets are good, and its reference is the code's."""

import re
import shlex
from functools import cache

import pytest
import yaml

from rota.core.entities.agent import AgentDefinition
from scripts.reference import NOTES, NOTICE, pages, with_notes
from tests.examples import test_how_to
from tests.support.cli import own_folder, root_command, rota
from tests.support.folders import ROOT

__all__ = ["own_folder"]

generated = cache(pages)

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *sorted(DOCS.rglob("*.md"))]
WRITTEN = [page for page in PAGES if not page.read_text().startswith("<!-- Generated")]
WITH_SNIPPETS = [*WRITTEN, *sorted(NOTES.glob("*.txt"))]
EXAMPLES = [file.read_text() for file in (ROOT / "examples").rglob("*.py")]


def each(cases):
    assert cases
    return pytest.mark.parametrize(
        ("page", "text"), cases, ids=[str(page.relative_to(ROOT)) for page, _ in cases]
    )


def blocks(language):
    pattern = rf"(?ms)^( *)```{language}\n(.*?)^ *```"
    return [
        (page, re.sub(rf"(?m)^{indent}", "", text))
        for page in WITH_SNIPPETS
        for indent, text in re.findall(pattern, page.read_text())
    ]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@each([(page, prose(page)) for page in PAGES])
def test_links(page, text):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_index_lists_every_page():
    index = prose(ROOT / "README.md").split("## Manual")[1]
    listed = {ROOT / path for path in re.findall(r"\]\((docs/.*?)\)", index)}
    assert listed == set(DOCS.rglob("*.md"))


def test_every_file_that_the_design_and_the_guide_name_exists():
    text = prose(DOCS / "design.md") + prose(ROOT / "CONTRIBUTING.md")
    paths = re.findall(r"`(\w+/[\w/.]+)`", text)
    assert len(paths) > 20
    assert [p for p in paths if not ((ROOT / p).exists() or (ROOT / "src/rota" / p).exists())] == []


def test_the_generated_reference_is_up_to_date():
    made = generated()
    assert all(text.startswith(NOTICE) for text in made.values())
    assert [page.name for page, text in made.items() if page.read_text() != text] == [], "make docs"


def test_a_note_ends_its_section_and_needs_one():
    page = with_notes(["# A", "a", "## B", "b"], "# A\n\nnote\n\n---\n\n## C\n")
    assert " ".join(page).split() == ["#", "A", "a", "note", "##", "B", "b", "##", "C"]
    with pytest.raises(LookupError, match="## Gone"):
        list(with_notes(["# A"], "## Gone\n\nnote\n"))


def rows(text):
    """The rows of a page's tables, each by its headings."""
    for table in re.findall(r"(?m)(?:^\|.*\n)+", text):
        headings, _, *body = (re.split(r"(?<!\\)\|", line)[1:-1] for line in table.splitlines())
        for cells in body:
            yield {key.strip(): cell.strip() for key, cell in zip(headings, cells, strict=True)}


def test_every_row_of_the_generated_reference_has_a_meaning():
    found = [row for text in generated().values() for row in rows(text)]
    assert len(found) > 500
    said = ((row, row.get("Does", [*row.values()][-1])) for row in found)
    # A class with no docstring has its signature, or that of a built-in, in place of one.
    assert [row for row, text in said if re.match(r"$|\w+\(|Common base class", text)] == []


def test_the_reference_requires_only_the_keys_that_a_file_must_have(tmp_path):
    section = generated()[DOCS / "reference/keys.md"].split("## An action\n")[1].split("##")[0]
    required = {row["Key"].strip("`") for row in rows(section) if row["Default"] == "required"}
    action = {"kind": "action", "id": "a", "type": "cleanup", "schedule": "daily"}
    (tmp_path / "rota.yaml").write_text("defaults: {type: cleanup}")

    def is_refused_without(key):
        (tmp_path / "a.yaml").write_text(yaml.dump({k: action[k] for k in action if k != key}))
        return rota("validate", ".", status=None).status

    assert set(filter(is_refused_without, action.keys() - {"kind"})) == required - {"kind"}


def test_the_manual_stays_short():
    def words(pages):
        return sum(len(page.read_text().split()) for page in pages)

    assert (
        words([ROOT / "README.md", DOCS / "tutorial.md", DOCS / "explanation/concepts.md"]) < 2500
    )
    manual = [page for page in WRITTEN if page.name != "CHANGELOG.md"]
    assert len(manual) <= 22
    assert words(manual) < 16_500


def test_the_readmes_example_is_the_tutorials():
    shown = [
        text for kind in ("python", "text") for page, text in blocks(kind) if page.parent == ROOT
    ]
    assert shown
    assert all(text in (DOCS / "tutorial.md").read_text() for text in shown)


@each([(page, text) for page in WITH_SNIPPETS if re.search(r"\brota \w", text := page.read_text())])
def test_commands_and_their_options_exist(page, text):
    inline = re.findall(r"`rota ([a-z][^`]*)`", text)
    shell = "".join(block for at, block in blocks("sh") if at == page)
    for line in [*inline, *re.findall(r"(?m)(?<![\w./-])rota ([a-z][^|#>\n]*)", shell)]:
        command, words = root_command(), shlex.split(line)
        known = {option for each in command.params for option in each.opts}
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known |= {option for each in command.params for option in each.opts}
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= known, line


@each([(page, text) for page, text in blocks("yaml") if re.search(r"(?m)^kind:", text)])
def test_documents_are_valid(page, text, tmp_path, monkeypatch):
    if page.name == "tutorial.md":
        # Its own handler; tests/stack runs the tutorial whole.
        text = text.partition("---")[2].replace("type: restock", "type: digest")
    (tmp_path / "a.yaml").write_text(text)
    assert "is valid" in rota("validate", "a.yaml").out


@each([(page, text) for page, text in blocks("yaml") if text.startswith(("model:", "price:"))])
def test_parts_of_an_agent_are_valid(page, text):
    part = yaml.safe_load(text)
    model = {"provider": "openai", "name": "m"} | part.get("model", part)
    assert AgentDefinition.read({"id": "a", "model": model}).model


@each(blocks("python"))
def test_python_is_run_or_is_a_part_of_an_example_that_is(page, text):
    run = (test_how_to.blocks(*section, "python") for section in test_how_to.RUN_SECTIONS)
    is_run = [text] in run or page.name in ("tutorial.md", "README.md")
    assert is_run or any(text in example for example in EXAMPLES)
