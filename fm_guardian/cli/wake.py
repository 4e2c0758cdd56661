"""`fm-guardian wake`."""

from fm_guardian.cli.shared import group

app = group("A plain home's queue, for its agent.")
