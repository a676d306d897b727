"""`apply`: bringing stored agents and actions into step with a manifest."""
