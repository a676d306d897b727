from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rota.adapters import private_files
from rota.core.errors import Invalid


@contextmanager
def whole_file(file: Path) -> Iterator[Path]:
    """An empty file to fill, which then becomes `file`, whole, private and ignored by git."""
    file = file.resolve()
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise Invalid.at("", f"{file} should be a plain file, in a folder that exists")
    with private_files.replacing(file) as partial:
        yield partial
        private_files.exclude_from_checkout(file.parent, [file.name])
