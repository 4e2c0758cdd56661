"""One module for each agent program. Each defines PROGRAM, and the registry finds it by its file."""
