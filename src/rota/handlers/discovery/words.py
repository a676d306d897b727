"""Text as words, in any script, with no dictionary."""

import re
import unicodedata
from functools import lru_cache

# Han, katakana, Hangul and Thai do not set words apart, so they are compared in pairs of signs.
_DENSE = r"\u3400-\u9fff\u30a1-\u30fa\u30fc\uac00-\ud7af\u0e00-\u0e7f"
_HIRAGANA = r"\u3040-\u309f"
# Python does not count the vowel signs of Indic scripts as letters.
_WORD = rf"(?:[^\W_{_DENSE}{_HIRAGANA}]+|[\u0900-\u0963\u0970-\u0dff])+(?:\+\+|#(?!\w))?"
_RUNS = re.compile(rf"([{_DENSE}]+)|({_WORD})")
_PHRASE_PARTS = re.compile(rf"[{_DENSE}{_HIRAGANA}]|{_WORD}")
# Fewer words than this, all in capitals, are abbreviations and not a headline.
_SHORTEST_HEADLINE = 3


def fold(text: str) -> str:
    """Without case or accents."""
    if text.isascii():
        return text.lower()
    bare = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return unicodedata.normalize("NFC", bare)


def words(text: str) -> list[str]:
    """In lower case, but for abbreviations: "US" and "IT" are not "us" and "it"."""
    runs = _RUNS.findall(unicodedata.normalize("NFKC", text))
    is_shouted = text.isupper() and len(runs) >= _SHORTEST_HEADLINE
    found = []
    for dense, word in runs:
        if dense:
            found += [dense[start : start + 2] for start in range(max(1, len(dense) - 1))]
        elif word.isupper():
            found.append(word.lower() if is_shouted and len(word) > 2 else word)
        elif len(word) > 1:
            found.append(word.lower())
    return found


@lru_cache(maxsize=512)
def phrase_form(text: str) -> str:
    """A form in which one text is part of another only as whole words, singular or plural."""
    return f" {' '.join(map(_singular, _PHRASE_PARTS.findall(fold(text))))} "


def _singular(word: str) -> str:
    """Not a stem: a filter for `universities` must leave `universe` alone."""
    if len(word) < 4 or word == "news":
        return word
    # `battery`, `batteries`, `cookie` and `cookies` all end alike.
    word = re.sub(r"(?<=\w\w)ies?$", "y", word)
    return re.sub(r"(?:(?<=ss)|(?<=x)|(?<=[cs]h))es$|(?<![su])s$", "", word)
