"""This code against the last release's own, which `make test` installs from its commit."""
