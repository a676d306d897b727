"""The ways out of the process. Adapters implement them; everything else only calls them."""
