"""Comparing texts: by their language, the terms that they share, and what their words mean."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from heapq import nlargest
from importlib.metadata import distribution
from math import hypot, log

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from Stemmer import Stemmer
from tokenizers import Tokenizer

from rota.handlers.discovery.entries import fold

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

Vectors = NDArray[np.float32]

# Loaded with the module, which a worker's runs share. Importing the package itself would configure
# the root logger, and its loader may try a download.
_MODEL = distribution("wordllama").locate_file("wordllama")
_TOKENIZER = Tokenizer.from_file(f"{_MODEL}/tokenizers/l2_supercat_tokenizer_config.json")
[_TABLE] = load_file(f"{_MODEL}/weights/l2_supercat_256.safetensors").values()

# A lone letter means nothing, and anything longer is a hash or a name in code.
WORD_LENGTHS = range(2, 41)
# Each takes a kilobyte.
MAX_WORDS = 60_000
MAX_WANTED = 50
# Any text has some word about this near to any other.
CHANCE_COSINE = 0.2

# BM25's usual constants.
K1, B = 1.2, 0.75
# `European` has `europ` at its start, and `Batteriespeicher` has `speich` within it.
SHORTEST_ROOT, LONGEST_ENDING = 5, 3
SHORTEST_COMPOUND_PART, SHORTEST_COMPOUND = 6, 12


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


class WordVectors:
    """Of one ranking's words. In any language but English, every vector is zero."""

    def __init__(self, vocabulary: Iterable[str], language: Language) -> None:
        known = list(filter(_is_known, vocabulary))[:MAX_WORDS] if language.is_english else []
        # Row 0 is for all other words.
        self._row = defaultdict(int, {word: row for row, word in enumerate(known, 1)})
        self._vectors = np.zeros((1 + len(known), _TABLE.shape[1]), np.float32)
        for vector, word in zip(self._vectors[1:], known, strict=True):
            for token in _TOKENIZER.model.tokenize(f"▁{word}"):
                vector += _TABLE[token.id]
        self._lengths = np.sqrt(np.einsum("ij,ij->i", self._vectors, self._vectors))

    def of(self, words: Iterable[str]) -> Vectors:
        """The direction of these words together."""
        return unit(self._vectors[self._rows(words)].sum(axis=0))

    def along(self, direction: Vectors) -> Callable[[str], float]:
        """How far a word takes its text in this direction."""
        distances = (self._vectors @ direction).tolist()
        return lambda word: distances[self._row[word]]

    def coverage(self, wanted: Iterable[str], texts: Iterable[Iterable[str]]) -> Vectors:
        """For each text, the mean over the wanted words of how near its nearest word comes."""
        # A word that means much has a long vector, and so weighs more.
        rows = sorted(set(self._rows(wanted)), key=lambda row: -self._lengths[row])[:MAX_WANTED]
        lengths = self._lengths.clip(min=1e-9)
        cosines = self._vectors @ self._vectors[rows].T / lengths[:, None] / lengths[rows]
        excess = cosines - CHANCE_COSINE
        nearest = np.stack([excess[self._rows(text)].max(axis=0, initial=0) for text in texts])
        covered: Vectors = nearest @ (lengths[rows] / lengths[rows].sum())
        return covered

    def _rows(self, words: Iterable[str]) -> list[int]:
        return list(map(self._row.__getitem__, words))


def _is_known(word: str) -> bool:
    # To this model, all the words of another script mean much the same.
    return len(word) in WORD_LENGTHS and fold(word).isascii()


def unit(vector: Vectors) -> Vectors:
    return vector / (float(np.linalg.norm(vector)) or 1)


class Index:
    """A batch of texts, each a count of its words."""

    def __init__(self, bags: Sequence[Counter[str]], language: Language) -> None:
        self._bags = bags
        self._term = language.term
        self._is_english = language.is_english
        self._vocabulary = {word: fold(word) for word in set[str]().union(*bags)}
        texts_with = Counter(term for each in bags for term in set(map(self._term, each)))
        # Never near 0, as BM25's own is: all the results of a search have the goal's words.
        self._rarity = cache(lambda term: log(1 + (len(bags) + 1) / (texts_with[term] or 1)))

    def forms(self, terms: Collection[str]) -> dict[str, str]:
        """Each word of the batch that is a form of one of these terms, with that term."""
        roots = {term for term in terms if len(term) >= SHORTEST_ROOT}
        parts = [term for term in terms if len(term) >= SHORTEST_COMPOUND_PART]
        found = {}
        for word, folded in self._vocabulary.items() if terms else ():
            # Other languages' stemmers miss some plurals, such as those of English loanwords.
            spellings = (word,) if self._is_english else (word, word.removesuffix("s"), f"{word}s")
            within = [term for term in map(self._term, spellings) if term in terms]
            within += [folded[:-n] for n in range(1, LONGEST_ENDING + 1) if folded[:-n] in roots]
            if len(folded) >= SHORTEST_COMPOUND:
                within += [part for part in parts if part in folded]
            if within:
                found[word] = within[0]
        return found

    def bm25(self, query: Mapping[str, float]) -> tuple[Vectors, dict[str, float]]:
        """Each text's share of the most that weighted terms could score, and each word's worth."""
        forms = self.forms(query)
        worth = {term: weight * self._rarity(term) for term, weight in query.items()}
        most = sum(worth.values()) or 1
        usual_length = sum(each.total() for each in self._bags) / len(self._bags) or 1
        shares = []
        for each in self._bags:
            counts: Counter[str] = Counter()
            for word in filter(forms.__contains__, each):
                counts[forms[word]] += each[word]
            half = K1 * (1 - B + B * each.total() / usual_length)
            shares.append(sum(worth[term] * n / (n + half) for term, n in counts.items()) / most)
        return np.array(shares, np.float32), {word: worth[term] for word, term in forms.items()}

    def vector(self, text: Counter[str]) -> dict[str, float]:
        """A text's terms, weighted by count and rarity, as a vector of length 1."""
        counts: defaultdict[str, int] = defaultdict(int)
        for word, count in text.items():
            counts[self._term(word)] += count
        weights = {term: self._rarity(term) * n / (n + K1) for term, n in counts.items()}
        length = hypot(*weights.values())
        return {term: weight / length for term, weight in weights.items()}

    def likeness(self, weights: Mapping[str, float]) -> Vectors:
        """Each text's vector times these weights of terms."""
        if not weights:
            return np.zeros(len(self._bags), np.float32)
        vectors = map(self.vector, self._bags)
        sums = [sum(x * weights[t] for t, x in each.items() if t in weights) for each in vectors]
        return np.array(sums, np.float32)
