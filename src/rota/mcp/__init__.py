"""`rota mcp`: an agent's own tasks, as tools of the Model Context Protocol."""
