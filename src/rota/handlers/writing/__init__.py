"""What the digest, report and prompt handlers write their documents with."""
