"""The language of a goal, which says how to stem words and whether the embeddings know them."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import cache, partial
from heapq import nlargest

from Stemmer import Stemmer

from rota.handlers.discovery.words import fold

SAMPLE_WORDS = 100
FEWEST_STOP_WORDS = 4
# In English, far more words than this are stop words, and far fewer have an accent.
TELLING_SHARE = 0.1
# Cutting stems makes up for a stemmer of the wrong language, and for compounds.
STEM_LETTERS = 7

# By Snowball's names for the languages, and without accents. English comes first, to win ties.
_STOP_WORD_LISTS = {
    "english": """
        a about after all also am an and any are as at be been before being but by can could did do
        does each for from had has have he her here his how i if in into is it its just may me more
        most much must my new no not now of on one only or other our out over per s says she should
        so some such t than that the their them then there these they this those to too under up us
        very via was we were what when where which while who whose why will with would you your""",
    "german": """
        aber als an auch auf aus bei das dass dem den der des die ein eine einem einen einer es fur
        im in ist mit nach nicht oder sich sind uber um und von wie wird zu zum zur""",
    "french": "au aux avec ce ces dans de des du en est et la le les ou par pour que qui se sont"
    " sur un une",
    "spanish": "al como con de del el en es la las los no para por que se sobre su un una",
    "portuguese": "ao as com como da das de do dos em na nao no os para por que se sobre um uma",
    "italian": "al che con da dei del della di il in la le nel non per su un una",
    "dutch": "aan dat de die een en het in is met naar niet op te van voor zijn",
    "swedish": "att av den det en ett fran for inte med och om pa som till",
    "danish": "af at den det en er et for fra ikke med og om pa som til",
    "norwegian": "av den det en er et for fra ikke med og om pa som til",
    "finnish": "ei etta ja joka kanssa mutta myos ole oli on ovat tai",
    "polish": "czy dla do jak jest na nie od oraz po przez sie to za ze",
    "czech": "do jak je jsou na nebo od po podle se ve za ze",
    "romanian": "ca cu de din este in la mai nu pe pentru sau si un",
    "hungarian": "az csak egy es hogy is meg nem vagy",
    "turkish": "bir bu da de icin ile olarak ve veya",
    "indonesian": "dan dari dengan di ini ke pada tidak untuk yang",
    "russian": "для из или как на по что это и о с",  # noqa: RUF001
}
_STOP_WORDS = {name: frozenset(text.split()) for name, text in _STOP_WORD_LISTS.items()}
_ANY_STOP_WORD = frozenset[str]().union(*_STOP_WORDS.values())
_BY_SCRIPT = {
    "ARABIC": "arabic",
    "ARMENIAN": "armenian",
    "CYRILLIC": "russian",
    "DEVANAGARI": "hindi",
    "GREEK": "greek",
    "TAMIL": "tamil",
}


class Language:
    def __init__(self, name: str | None) -> None:
        self.is_english = name == "english"
        # Languages that are easily taken for each other share many of these.
        self._stop_words = _STOP_WORDS["english"] if self.is_english else _ANY_STOP_WORD
        # Other scripts borrow their Latin words from English.
        self._latin = name if name and name not in _BY_SCRIPT.values() else "english"
        self._stemmer = cache(partial(Stemmer, maxCacheSize=0))
        self.term = cache(self._term)

    @classmethod
    def of(cls, goal: Sequence[str], texts: Sequence[Collection[str]] = ()) -> "Language":
        """The language that has the most stop words in the goal and the texts most like it."""
        if 2 * sum(_script(word) not in {"LATIN", "DIGIT"} for word in goal) > len(goal):
            return cls(None)
        sample = _sample(goal, texts)
        folded = [fold(word) for word in sample]
        votes = {name: sum(word in stop for word in folded) for name, stop in _STOP_WORDS.items()}
        name = max(votes, key=votes.__getitem__)
        if name != "english":
            return cls(name)
        # Taking another language for English is the costly mistake: all its texts seem alike.
        is_plain = sum(not word.isascii() for word in sample) <= TELLING_SHARE * len(sample)
        # A few short headlines may well have no stop word.
        has_stop_words = votes[name] + FEWEST_STOP_WORDS >= TELLING_SHARE * len(sample)
        return cls(name if is_plain and has_stop_words else None)

    def topics(self, words: Iterable[str]) -> list[str]:
        """Those that are not stop words."""
        return list(filter(self.term, words))

    def terms(self, words: Iterable[str]) -> set[str]:
        return set(map(self.term, words)) - {""}

    def _term(self, word: str) -> str:
        """What the forms of a word have in common; nothing for a stop word."""
        if fold(word) in self._stop_words and not (len(word) == 2 and word.isupper()):
            return ""
        stemmer = self._stemmer(_BY_SCRIPT.get(_script(word), self._latin))
        return fold(stemmer.stemWord(word.lower()))[:STEM_LETTERS]


def _sample(goal: Sequence[str], texts: Sequence[Collection[str]]) -> list[str]:
    """A goal may be too short to tell, and feeds may be in several languages."""
    asked, sample = set(goal), list(goal)

    def shared(text: Collection[str]) -> int:
        return sum(map(len, asked.intersection(text)))

    for text in nlargest(SAMPLE_WORDS, texts, key=shared):
        # One that shares no word with the goal has a say only while nothing else does.
        is_clear = sum(fold(word) in _ANY_STOP_WORD for word in sample) >= FEWEST_STOP_WORDS
        if len(sample) >= SAMPLE_WORDS or (is_clear and not shared(text)):
            break
        sample += text
    return [word for word in sample if len(word) > 1 and _script(word) == "LATIN"]


def _script(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]
