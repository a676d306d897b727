"""Text as comparable terms, in any script, with no dictionary."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

# Han, katakana, Hangul and Thai do not set words apart, so they are compared in pairs of signs.
_DENSE = r"\u3400-\u9fff\u30a1-\u30fa\u30fc\uac00-\ud7af\u0e00-\u0e7f"
_HIRAGANA = r"\u3040-\u309f"
# Python does not count the vowel signs of Indic scripts as letters.
_WORD = rf"(?:[^\W_{_DENSE}{_HIRAGANA}]|[\u0900-\u0963\u0970-\u0dff])+(?:\+\+|#(?!\w))?"
_TERM_RUNS = re.compile(rf"([{_DENSE}]+)|({_WORD})")
_PHRASE_PARTS = re.compile(rf"[{_DENSE}{_HIRAGANA}]|{_WORD}")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed)$|(?<=\w{4})(?:ean|ien|en|[aeioy]|[аеиоуыья]{1,2})$")
_STEM_LETTERS = 7

_COMMON = """
    a about after all also am an and any are as at be been before being but by can could did do
    does each for from had has have he her here his how i if in into is it its just may me more
    most much must my new no not now of on one only or other our out over per s says she should so
    some such t than that the their them then there these they this those to too under up us very
    via was we were what when where which while who whose why will with would you your
    aber als auch auf aus bei das dass dem den der des die ein eine einem einen einer es fur im ist
    mit nach oder sich sind uber um und von wie wird zu zum zur
    au aux avec ce ces dans de du en est et la le les ou par pour que qui se sont sur un une
    al como con del el las los para por sobre su una y che da della di e il em na os uma
    dat een het op te van voor для и из или как на о по с что это
"""  # noqa: RUF001
_STOP_WORDS = frozenset(_COMMON.split())


def fold(text: str) -> str:
    """Without case or accents."""
    bare = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return unicodedata.normalize("NFC", bare)


def terms(text: str) -> dict[str, str]:
    """Each term of a text, in order, with the word in which it first appears."""
    found: dict[str, str] = {}
    for word in _words(text):
        if term := _term(word):
            found.setdefault(term, word if word.isupper() else word.lower())
    return found


@lru_cache(maxsize=512)
def phrase_form(text: str) -> str:
    """A form in which one text is part of another only as whole words, singular or plural."""
    return f" {' '.join(map(_singular, _PHRASE_PARTS.findall(fold(text))))} "


def _words(text: str) -> Iterator[str]:
    for dense, word in _TERM_RUNS.findall(unicodedata.normalize("NFKC", text)):
        if dense:
            yield from (dense[start : start + 2] for start in range(max(1, len(dense) - 1)))
        elif len(word) > 1 or word.isupper():
            yield word


@lru_cache(maxsize=50_000)
def _term(word: str) -> str | None:
    folded = fold(word)
    # "US" and "IT" are not "us" and "it".
    if folded in _STOP_WORDS and not (len(word) == 2 and word.isupper()):
        return None
    return _ENDING.sub("", _singular(folded))[:_STEM_LETTERS]


def _singular(word: str) -> str:
    if len(word) < 4 or word == "news":
        return word
    # `battery`, `batteries`, `cookie` and `cookies` all end alike.
    word = re.sub(r"(?<=\w\w)ies?$", "y", word)
    return re.sub(r"(?:(?<=ss)|(?<=x)|(?<=[cs]h))es$|(?<![su])s$", "", word)
