"""Settings: flags beat the environment, which beats the file."""

from fm_guardian.settings.loading import config_path, load
from fm_guardian.settings.table import TABLE, Settings

__all__ = ["TABLE", "Settings", "config_path", "load"]
