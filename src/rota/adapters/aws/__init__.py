"""The ports, on AWS's services."""
