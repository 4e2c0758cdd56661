"""`fm-guardian away`."""

from fm_guardian.cli.shared import group

app = group("Away mode.")
