"""`fm-guardian check`."""

from fm_guardian.cli.shared import group

app = group("Lossless checks.")
