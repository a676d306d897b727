import os

import pytest

from rota.adapters.files import FolderFiles
from rota.adapters.server_tokens import kept_token
from rota.adapters.sqlite import SqliteStore
from rota.ports.web import WebError


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "project"
    (folder / "feeds").mkdir(parents=True)
    (folder / "feeds/news.xml").write_bytes(b"news")
    (folder / "large.xml").write_bytes(b"12345")
    (tmp_path / "project-private").write_bytes(b"no")
    (folder / "inward").symlink_to("feeds/news.xml")
    (folder / "outward").symlink_to(tmp_path / "project-private")
    (folder / "loop").symlink_to("loop")
    (tmp_path / "alias").symlink_to(folder)
    SqliteStore(str(folder / "store")).close()
    kept_token(folder / "store")
    os.mkfifo(folder / "pipe")
    return folder


@pytest.mark.parametrize("path", ["feeds/news.xml", "./feeds/../inward", "{}/feeds/news.xml"])
@pytest.mark.parametrize("name", ["project", "alias"])
def test_reads_a_file_inside_the_folder(folder, name, path):
    assert FolderFiles().read(str(folder.with_name(name)), path.format(folder), 4) == b"news"


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("../project-private", "outside"),
        ("{}-private", "outside"),
        ("../absent", "outside"),
        ("outward", "outside"),
        ("absent.xml", "no such file"),
        ("feeds", "not a regular file"),
        ("pipe", "not a regular file"),
        ("store", "not sources"),
        ("store-token", "not sources"),
        ("loop", "file"),
        ("a\0b", "does not lead to a file"),
        ("x" * 300, "file"),
        ("large.xml", "larger than 4 bytes"),
    ],
)
def test_refuses_anything_else(folder, path, problem):
    with pytest.raises(WebError, match=problem):
        FolderFiles().read(str(folder), path.format(folder), 4)


def test_without_a_folder_there_are_no_files():
    with pytest.raises(WebError, match="only on SQLite, from an applied folder"):
        FolderFiles().read(None, "feeds/news.xml", 4)
