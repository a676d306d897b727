"""Rota and its peer as running servers, behind one interface."""
