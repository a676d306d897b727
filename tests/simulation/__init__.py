"""Rota's real services on a virtual clock, under faults. See docs/explanation/testing.md."""
