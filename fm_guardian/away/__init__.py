"""Away mode: triage wakes and type one digest into the supervising agent's pane."""
