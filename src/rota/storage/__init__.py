"""Keys, encoding, formats and guarded commits: how everything is kept in the store."""
