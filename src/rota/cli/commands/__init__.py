"""The commands. Each reads its arguments, calls the API and shows the reply."""
