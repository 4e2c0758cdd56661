"""`fm-guardian pane`."""

from fm_guardian.cli.shared import group

app = group("Why a pane reads as it does.")
