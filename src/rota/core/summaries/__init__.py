"""Explanations, statistics and previews."""
