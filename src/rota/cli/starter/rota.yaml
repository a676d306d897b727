# With a project, `rota apply` disables the actions that you remove from this folder.
project: starter
