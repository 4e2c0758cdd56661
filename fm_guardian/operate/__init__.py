"""What an operator does: install, look, pause, try."""
