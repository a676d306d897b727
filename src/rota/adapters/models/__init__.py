"""Language models, by the protocol that each provider speaks."""
