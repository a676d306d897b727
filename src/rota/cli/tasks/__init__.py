"""The work of those commands that take more than one request."""
