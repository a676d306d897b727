"""`rota why`: what became of one slot, in a few sentences."""

from rota.core.explain.evidence import TOLD_CHANGES, Evidence
from rota.core.explain.story import Explanation, explain

__all__ = ["TOLD_CHANGES", "Evidence", "Explanation", "explain"]
