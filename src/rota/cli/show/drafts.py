import re
from collections.abc import Sequence

from rota.cli.show.terminal import Styled, Terminal
from rota.cli.show.words import local, short, status
from rota.core.payloads import JsonObject
from rota.core.text import counted

_ITEM_CHARACTERS = 200
_LINK = re.compile(r"(?<!\\)\[((?:\\.|[^\\\[\]])*)\]\([^()\s]*\)")
_MARKUP = re.compile(r"\\([!-/:-@\[-`{-~])|\*\*")
_TABLE_RULE = re.compile(r"[|: -]+")


def show_ranked(out: Terminal, drafts: Sequence[JsonObject]) -> None:
    for draft in drafts:
        out.table((), [(Styled(f"{draft['score']:4.1f}", "bold green"), draft["title"])], indent=1)
        out.say(draft["why"], "dim", indent=7)
        out.say(draft["url"], "dim", indent=7)


def show_drafts(out: Terminal, drafts: Sequence[JsonObject]) -> None:
    rows = [
        (each["id"], f"{each['score']:4.1f}", status(each["status"]), short(each["title"], 100))
        for each in drafts
    ]
    out.table(("draft", "score", "status", "title"), rows, notes=[each["url"] for each in drafts])


def show_draft(out: Terminal, draft: JsonObject) -> None:
    review = draft["review"]
    out.say(draft["title"], "bold")
    out.facts(
        {
            "Draft": draft["id"],
            "Type": draft["type"],
            "Link": draft["url"],
            "Summary": draft["summary"],
            "Score": f"{draft['score']:.1f}",
            "Why": draft["why"],
            "Status": status(draft["status"]),
            "Review": review and f"{review['score']:g}  {review['note']}",
            "Source": draft["source"],
            "Found": f"{local(draft['createdAt'])}, by {draft['actionId']}",
        }
    )


def show_documents(out: Terminal, documents: Sequence[JsonObject]) -> None:
    rows = [
        (each["id"], each["type"], local(each["createdAt"]), each["title"]) for each in documents
    ]
    out.table(("document", "type", "written", "title"), rows)


def show_excerpt(out: Terminal, document: JsonObject, most_lines: int) -> None:
    """The start of a document, without its title and Markdown's punctuation."""
    from rota.delivery.rewriting import safe_markdown

    out.heading(document["title"])
    lines = [
        line
        for line in safe_markdown(document["content"]).split("\n")
        if line.strip() and not line.startswith("# ") and not _TABLE_RULE.fullmatch(line)
    ]
    shown = lines[:most_lines]
    table: list[list[str]] = []
    for line in (*shown, ""):
        if line.startswith("|"):
            table.append([_bare(cell) for cell in re.split(r"(?<!\\)\|", line)[1:-1]])
            continue
        if table:
            out.table(table[0], [row for row in table[1:] if len(row) == len(table[0])], indent=2)
            table = []
        if line.startswith("- "):
            out.table((), [("-", short(_bare(line[2:]), _ITEM_CHARACTERS))], indent=2)
        elif line:
            out.say(_bare(line.lstrip("#")), "underline" * line.startswith("#"), indent=2)
    if more := len(lines) - len(shown):
        command = f"rota documents show {document['id']} --agent {document['agentId']}"
        out.say(f"{counted(more, 'more line')}: {command}", "dim", indent=2)


def _bare(markdown: str) -> str:
    return _MARKUP.sub(lambda match: match[1] or "", _LINK.sub(r"\1", markdown)).strip()
