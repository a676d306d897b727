import json

from rota.project.schema import json_schema
from scripts.reference import pages
from scripts.template import ROOT

for path, text in pages().items():
    path.write_text(text, encoding="utf-8")
(ROOT / "schema/rota.schema.json").write_text(json.dumps(json_schema(), indent=2) + "\n")
