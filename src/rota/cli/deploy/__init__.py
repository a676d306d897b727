"""What `rota deploy` hands to CloudFormation: the code, the template and its parameters."""
