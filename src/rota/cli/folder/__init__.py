"""Reading a folder of YAML into a manifest, with the file and line of all that is wrong."""

from rota.cli.folder.findings import Finding
from rota.cli.folder.loading import Folder, check, load, nowhere_to_search, unknown_names
from rota.cli.folder.schema import json_schema

__all__ = [
    "Finding",
    "Folder",
    "check",
    "json_schema",
    "load",
    "nowhere_to_search",
    "unknown_names",
]
