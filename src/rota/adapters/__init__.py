"""The ports, implemented on AWS and on one machine."""
