"""What Rota keeps, and every decision about it. Nothing here does I/O."""
