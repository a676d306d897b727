"""Why a file does not parse, in the words of whoever typed it."""

import re

from rota.cli.folder.findings import BadFile

ODD_SPACE = re.compile("[\xa0\u2000-\u200b\u202f\u205f\u3000]")
ODD_SPACE_ADVICE = "has a non-breaking space, or the like, where YAML needs an ordinary space"
CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"
CURLY_QUOTES_ADVICE = 'has curly quotes, which YAML reads as text; use straight quotes (")'

_LONGEST_LINE_EXAMINED = 500
_KEY = r"(?P<key>[\w-]+): +"
# The first that matches a line is the cause.
_CAUSES = {
    r"^(<{7}|={7}|>{7})": "is part of an unresolved merge conflict",
    r"^```": "is a Markdown fence, pasted along with the YAML; remove it",
    r"^ *(- *)?\t": "is indented with a tab; YAML needs spaces",
    rf"(^ *|:|^ *-){ODD_SPACE.pattern}": ODD_SPACE_ADVICE,
    rf"{_KEY}[{CURLY_QUOTES}]": CURLY_QUOTES_ADVICE,
    rf"{_KEY}(\*(?![A-Za-z_])|[@%`])": (
        'starts with a character that is special in YAML; put it in quotes, as in "*/5 * * * *"'
    ),
    r"\{.*\b(?P<key>cron|schedule): +[^\"'{\s][^:]*,[*\d]": (
        "has a comma, which ends a value inside { }; put the value in quotes"
    ),
    r"(^|: +|- +)[{\[]([^\"']|\"[^\"]*\"|'[^']*')*[$/\w]\{": (
        "has a ${VAR} or {id} inside { } or [ ]; put that value in quotes"
    ),
    rf"{_KEY}\{{(\{{|\w+\}})": "starts with {, which opens a block in YAML; put it in quotes",
    rf'{_KEY}"[^"]*\\[^"\\nt]': "has a backslash inside double quotes; use single quotes",
    rf"{_KEY}(\"[^\"]*|'[^']*)$": "has a quote that is not closed",
    rf"^[ -]*{_KEY}[^\"'{{\[&!#\s][^#]*:( |$)": "has a colon in its text; put the value in quotes",
    r"^ *(?P<key>[\w-]+):[^\s/]": "needs a space after the colon",
}


def explain(lines: list[str], suspects: list[int], problem: str) -> BadFile:
    """`suspects` index the line where the parser gave up, then the one where it had begun."""
    suspects = [min(index, len(lines) - 1) for index in suspects] or [0]
    # A bad line often reads as the start of a long text, and only the next one is refused.
    for index in (suspects[0], max(suspects[0] - 1, 0), *suspects[1:]):
        line = lines[index][:_LONGEST_LINE_EXAMINED]
        for pattern, advice in _CAUSES.items():
            if not line.lstrip().startswith("#") and (found := re.search(pattern, line)):
                key = found.groupdict().get("key")
                message = f"{advice} (YAML: {problem})"
                return BadFile(index + 1, message, "invalid_yaml", (key,) if key else ())
    message = f"is not valid YAML: {problem}; check the indentation, quotes and brackets"
    if suspects[-1] < suspects[0]:
        message += f" from line {suspects[-1] + 1} on"
    return BadFile(suspects[0] + 1, message, "invalid_yaml")
