"""Requests and manifests, turned into changes."""
