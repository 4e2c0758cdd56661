"""`fm-guardian session`."""

from fm_guardian.cli.shared import group

app = group("A plain home's supervising agent.")
