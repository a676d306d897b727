"""Rota's real services on a virtual clock, under faults. docs/simulation.md has the method."""
