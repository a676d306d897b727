"""The files that commands read and write, other than a project's folder."""
