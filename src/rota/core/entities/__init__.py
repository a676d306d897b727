"""What is stored, or handed to a handler."""
