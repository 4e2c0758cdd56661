"""`fm-guardian alarm`."""

from fm_guardian.cli.shared import group

app = group("Channels and the outbox.")
