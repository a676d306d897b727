"""The source has no import circle, not even only for types, and no class name with two meanings."""

import ast
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import rota


def imports_in(package):
    """Each module's name, with the modules of the package that it imports anywhere."""
    files = {}
    for file in package.rglob("*.py"):
        parts = file.relative_to(package.parent).with_suffix("").parts
        files[".".join(parts).removesuffix(".__init__")] = file
    return {name: set(imported_by(file, files)) & files.keys() for name, file in files.items()}


def imported_by(file, modules):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import, which is not followed here"
            names = (f"{node.module}.{each.name}" for each in node.names)
            yield from (name if name in modules else node.module for name in names)


def circle_in(package):
    try:
        TopologicalSorter(imports_in(package)).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_the_source_has_no_import_circle():
    assert circle_in(Path(rota.__file__).parent) == []


@pytest.mark.parametrize(
    "way_back",
    [
        "import made.a",
        "from made import a",
        "def later():\n    from made.a import name",
        "if TYPE_CHECKING:\n    from made.a import Name",
    ],
)
def test_a_circle_is_found_however_it_is_written(tmp_path, way_back):
    (package := tmp_path / "made").mkdir()
    for name, text in {"__init__": "", "a": "from made import b", "b": way_back}.items():
        (package / f"{name}.py").write_text(text)
    assert set(circle_in(package)) == {"made.a", "made.b"}


def test_each_class_name_means_one_thing():
    modules = (ast.parse(file.read_bytes()) for file in Path(rota.__file__).parent.rglob("*.py"))
    names = Counter(n.name for each in modules for n in each.body if isinstance(n, ast.ClassDef))
    # Both are public: a row of history, and the run that `rota.testing` steps through.
    assert {name: count for name, count in names.items() if count > 1} == {"Run": 2}
