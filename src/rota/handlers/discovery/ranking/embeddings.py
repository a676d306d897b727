"""What English words mean, as vectors: WordLlama's static embeddings, from its package's files."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import distribution

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from rota.handlers.discovery.ranking.language import Language
from rota.handlers.discovery.words import fold

Vectors = NDArray[np.float32]

# A lone letter means nothing, and anything longer is a hash or a name in code.
WORD_LENGTHS = range(2, 41)
# Each takes a kilobyte.
MAX_WORDS = 60_000
MAX_WANTED = 50
# Any text has some word about this near to any other.
CHANCE_COSINE = 0.2


class Embeddings:
    """Of one ranking's words. In any language but English, every vector is zero."""

    def __init__(self, vocabulary: Iterable[str], language: Language) -> None:
        tokenizer, table = _load()
        known = list(filter(_is_known, vocabulary))[:MAX_WORDS] if language.is_english else []
        # Row 0 is for all other words.
        self._row = defaultdict(int, {word: row for row, word in enumerate(known, 1)})
        self._vectors = np.zeros((1 + len(known), table.shape[1]), np.float32)
        for vector, word in zip(self._vectors[1:], known, strict=True):
            for token in tokenizer.model.tokenize(f"▁{word}"):
                vector += table[token.id]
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


@cache
def _load() -> tuple[Tokenizer, Vectors]:
    # Importing the package would configure the root logger, and its loader may try a download.
    folder = distribution("wordllama").locate_file("wordllama")
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizers/l2_supercat_tokenizer_config.json")
    [table] = load_file(f"{folder}/weights/l2_supercat_256.safetensors").values()
    return tokenizer, table.astype(np.float32)
