"""The command line: parsing and rendering, no decisions."""
