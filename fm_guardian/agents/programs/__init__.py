"""Each module defines PROGRAM, or a table of PROGRAMS, and the registry finds it by its file."""
