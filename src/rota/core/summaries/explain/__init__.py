"""`rota why`: what became of one slot, in a few sentences."""

from rota.core.summaries.explain.evidence import TOLD_CHANGES, Evidence
from rota.core.summaries.explain.story import Explanation, explain

__all__ = ["TOLD_CHANGES", "Evidence", "Explanation", "explain"]
