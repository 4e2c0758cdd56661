"""Reading and typing into terminal panes."""
