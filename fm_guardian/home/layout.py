"""A home, and how a command finds the one it is about."""

import os
from typing import NamedTuple

from fm_guardian.errors import GuardianError, UsageError
from fm_guardian.settings import Settings

BEACON = ".last-watcher-beat"
SESSION_LOCK = ".lock"
WATCH_LOCK = ".watch.lock"
KEEPER_LOCK = ".fm-guardian-keeper.lock"
DAEMON_LOCK = ".supervise-daemon.lock"
AWAY_FLAG = ".afk"

# Any of these would point a firstmate script at another home.
_REDIRECTS = (
    *(f"FM_{part}_OVERRIDE" for part in ("ROOT", "STATE", "DATA", "CONFIG", "PROJECTS")),
    *("FM_ROOT", "STATE", "FM_WAKE_QUEUE", "FM_WAKE_QUEUE_LOCK"),
)


class Home(NamedTuple):
    path: str  # absolute, with links resolved, so that one home has one name

    @classmethod
    def at(cls, spelling: str) -> "Home":
        return cls(os.path.realpath(os.path.expanduser(spelling)))

    @property
    def state(self) -> str:
        return f"{self.path}/state"

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def is_checkout(self) -> bool:
        """A firstmate clone. Any other home is plain."""
        return os.path.exists(self.script("fm-watch-arm.sh"))

    def file(self, name: str) -> str:
        return f"{self.path}/state/{name}"

    def script(self, name: str) -> str:
        return f"{self.path}/bin/{name}"

    def environment(self) -> dict[str, str]:
        """The environment for a firstmate script or a check of this home."""
        kept = {name: value for name, value in os.environ.items() if name not in _REDIRECTS}
        return kept | {"FM_HOME": self.path}


def existing_home(spelling: str) -> Home:
    home = Home.at(spelling)
    if not os.path.isdir(home.state):
        problem = "has no state/ folder" if os.path.isdir(home.path) else "does not exist"
        raise GuardianError(
            f"{spelling} is not a home: it {problem}",
            "Check the spelling. To start a new plain home, make its state/ folder first.",
        )
    return home


def one_home(flag: str | None, settings: Settings) -> Home:
    """`--home`, else FM_HOME, else the sole configured home."""
    named = flag or settings.home or (settings.homes[0] if len(settings.homes) == 1 else "")
    if not named:
        problem = "several homes are configured" if settings.homes else "no home is configured"
        raise UsageError(problem, "Name one with --home PATH or FM_HOME.")
    return existing_home(named)
