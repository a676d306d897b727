"""What an agent's goal and instructions ask for, and what they rule out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rota.handlers.discovery.words import terms

INSTRUCTION_WEIGHT = 0.5

_CLAUSE_END = re.compile(
    r"[.!?](?:\s|$)|[;\n()\u3002\uff0c\uff1b]|\b(?:but|unless|aber|mais|pero)\b"
    r"|,\s*(?=(?:and )?(?:prefer|only|just|focus|favou?r|include|especially)\b)",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"\b(?:don.t|never|not(?! only| just)"
    r"|nothing|none|neither|without|except|other than|rather than|instead of|irrelevant"
    r"|(?:avoid|exclud|ignor|skip|omit|reject)(?:e|ed|ing|ped)?|(?:leave|filter) out"
    r"|kein\w*|nicht|ohne|sans|pas|aucune?|sauf|[eé]vit\w+|sin|excepto|senza|niente|n[aã]o|sem"
    r"|geen|zonder|\u0431\u0435\u0437|\u043d\u0435|\u043a\u0440\u043e\u043c\u0435)\b(?!-)"
    # Only where it opens a phrase: in mid-phrase it is as likely Portuguese for "in the".
    r"|(?:^|[,:\u2014-]|\b(?:and|with|please|y))\s*\bno\b(?!-)"
    r"|不要|不包括|排除|避免|除外|除く|以外|제외\w*",
    re.IGNORECASE,
)
_DOUBLE_NEGATION = re.compile(
    r"\b(?:do not|don.t|never) (?:miss|forget|skip|ignore|exclude)\b", re.IGNORECASE
)
# Words that tell the agent to look, and not what for.
_ERRAND = terms(
    """find discover track monitor watch follow look search scout collect keep identify prefer focus
    favour favor include especially want wanted need needed please interested interesting interest
    relevant useful latest recent best good news article story post anything everything thing show
    finde suche bevorzuge bitte trouver trouve chercher encontrar buscar busca 寻找 查找 关注 探"""
).keys()


@dataclass(frozen=True)
class Interests:
    # Each term with its weight.
    wanted: dict[str, float]
    avoided: frozenset[str]

    @classmethod
    def read(cls, goal: str, instructions: str) -> "Interests":
        wanted: dict[str, float] = {}
        avoided: set[str] = set()
        for text, weight in ((goal, 1.0), (instructions, INSTRUCTION_WEIGHT)):
            for liked, disliked in _clauses(text):
                wanted = dict.fromkeys(_topics(liked), weight) | wanted
                avoided.update(_topics(disliked))
        # After "home batteries", "no car batteries" rules out cars and not batteries.
        return cls(wanted, frozenset(avoided - wanted.keys()))


def plain_query(goal: str) -> str:
    """The goal as a search query, without the errand or what it rules out."""
    liked = " ".join(liked for liked, _ in _clauses(goal))
    return " ".join(word.strip(",:") for word in liked.split() if _topics(word))


def _topics(text: str) -> list[str]:
    return [term for term in terms(text) if term not in _ERRAND]


def _clauses(text: str) -> Iterator[tuple[str, str]]:
    """Each clause as the part that asks for something and the part that rules something out."""
    for clause in _CLAUSE_END.split(_DOUBLE_NEGATION.sub("", text)):
        before, *rest = _NEGATION.split(clause)
        after = " ".join(rest)
        # "Consultancies are not relevant" names its subject first.
        if rest and not _topics(after):
            before, _, after = before.rpartition(",")
        yield before, after
