"""The one observer: every agent, its state and its home, for the monitor, the watcher and the away daemon."""
