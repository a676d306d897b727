"""What an agent's goal and instructions ask for, and what they rule out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rota.handlers.discovery.ranking.language import Language
from rota.handlers.discovery.words import words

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
_ERRAND = re.compile(
    # Only where they are verbs: "search engines" and "computer monitors" are topics.
    r"(?:(?:^|[,:]|\b(?:and|or|to|then|also|only|please|i|we|you|should|must|keep))\s*"
    r"(?:\b(?:find|discover|track|monitor|watch|follow|look|search|scout|collect|keep|identify"
    r"|include|show)(?:ing)?\b\s*)+)"
    r"|\b(?:prefer(?:red|ably)?|focus(?:ed|ing)?|favou?r|especially|want(?:ed)?|need(?:ed)?|please"
    r"|looking|including|interest(?:ed|ing)|of interest(?! rate)|relevant|useful|latest|recent"
    r"|best|good|news|articles?|story|stories|posts?|(?:any|every)?things?"
    r"|finden?|suchen?|bevorzug\w+|bitte|trouver?|chercher?|encontrar|buscar?)\b"
    r"|寻找|查找|关注|探す?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Interests:
    """Lists of words, with their stop words, which tell their language."""

    goal: list[str]
    preferred: list[str]
    avoided: list[str]

    @classmethod
    def read(cls, goal: str, instructions: str) -> "Interests":
        asked, told = list(_clauses(goal)), list(_clauses(instructions))
        return cls(
            [word for liked, _ in asked for word in words(liked)],
            [word for liked, _ in told for word in words(liked)],
            [word for _, disliked in asked + told for word in words(disliked)],
        )


def plain_query(goal: str) -> str:
    """The goal as a search query, without the errand or what it rules out."""
    language = Language.of(words(goal))
    liked = " ".join(liked for liked, _ in _clauses(goal))
    return " ".join(part.strip(",:") for part in liked.split() if language.topics(words(part)))


def _clauses(text: str) -> Iterator[tuple[str, str]]:
    """Each clause as the part that asks for something and the part that rules something out."""
    any_language = Language(None)
    for clause in _CLAUSE_END.split(_DOUBLE_NEGATION.sub("", text)):
        before, *rest = (_ERRAND.sub(" ", part) for part in _NEGATION.split(clause))
        after = " ".join(rest)
        # "Consultancies are not relevant" names its subject first.
        if rest and not any_language.topics(words(after)):
            before, _, after = before.rpartition(",")
        yield before, after
