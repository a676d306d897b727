"""What must hold of the commits and calls that are observed. None of it uses the plan code."""
