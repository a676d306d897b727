"""What the built-in handlers write their documents with."""
