"""The operations: each reads through a port, asks the core what to do, and commits."""
