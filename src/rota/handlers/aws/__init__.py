"""The handlers that start work on AWS: `lambda` and `step-functions`."""
