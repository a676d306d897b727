"""Waking actions and running their attempts."""
