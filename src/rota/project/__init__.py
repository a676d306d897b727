"""Reading a folder of YAML into a manifest, with the file and line of all that is wrong."""

from rota.project.loading import Folder, check, load, nowhere_to_search, unknown_names
from rota.project.nodes import Finding
from rota.project.schema import json_schema

__all__ = [
    "Finding",
    "Folder",
    "check",
    "json_schema",
    "load",
    "nowhere_to_search",
    "unknown_names",
]
