"""What Rota would use of AWS, counted at the client."""
