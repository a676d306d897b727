"""The providers' wire formats: reading a request, bounding it, and reading its reply. Pure."""
