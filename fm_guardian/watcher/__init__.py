"""Turns statuses, checks and panes into durable wakes."""
