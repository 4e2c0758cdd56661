"""This machine: clocks, processes, files and systemd."""
