"""Settings in, assembled parts out. Each part is imported and built when first used."""
