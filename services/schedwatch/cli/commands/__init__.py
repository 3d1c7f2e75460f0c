"""One module for each family of commands. Each is imported only when it is run."""
