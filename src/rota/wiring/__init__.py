"""Settings in, assembled services out. Each part is imported and built when first used."""
