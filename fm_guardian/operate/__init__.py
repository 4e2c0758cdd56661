"""The work behind an operator's commands: install, status, report, doctor, pause and the demo."""
