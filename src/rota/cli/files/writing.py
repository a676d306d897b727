import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rota.core.errors import Invalid


@contextmanager
def whole_file(file: Path) -> Iterator[Path]:
    """An empty file to fill, which then becomes `file`, whole and readable only by its owner."""
    file = file.resolve()
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise Invalid.at("", f"{file} should be a plain file, in a folder that exists")
    descriptor, name = tempfile.mkstemp(".partial", f".{file.name}.", file.parent)
    try:
        yield Path(name)
        os.fsync(descriptor)
        Path(name).replace(file)
    finally:
        os.close(descriptor)
        Path(name).unlink(missing_ok=True)
