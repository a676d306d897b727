"""Rota and its peers as running programs, behind one interface."""
