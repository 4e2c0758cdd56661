"""The alarm for a watcher that cannot write: it is the one thing that the queue cannot say."""

import errno
import time

from fm_guardian.errors import cause_of
from fm_guardian.home.layout import Home
from fm_guardian.settings import Settings
from fm_guardian.watcher.jobs import Bell, Job

KIND = "watcher-cannot-write"
_REPEAT = 60  # a store on the same full disk did not keep the incident, so say it again
_LOCK_PATIENCE = 30


class Trouble:
    def __init__(self, settings: Settings, home: Home, bell: Bell) -> None:
        self._settings, self._home, self._bell = settings, home, bell
        self._since: float | None = None
        self._raised_at: float | None = None
        self._may_be_open = True  # an earlier watcher may have left it
        self._clear_at = 0.0
        self.job: Job[None] | None = None

    def note(self, error: OSError | None) -> None:
        now = time.monotonic()
        if error is None:
            self._since = None
        elif self._since is None:
            self._since = now
        if self.job and not self.job.done:
            return
        if error is None or self._since is None:
            self._raised_at = None
            if self._may_be_open and now >= self._clear_at:
                self._clear_at = now + min(self._settings.poll, _REPEAT)
                self.job = Job(self._bell, self._clear)
            return
        lasted = now - self._since
        if isinstance(error, TimeoutError) and lasted < min(_LOCK_PATIENCE, self._settings.grace):
            return
        if self._raised_at is None or now - self._raised_at >= _REPEAT:
            self._may_be_open, self._raised_at, self._clear_at = True, now, 0
            self.job = Job(self._bell, lambda: self._raise(error, lasted))

    def _raise(self, error: OSError, lasted: float) -> None:
        from fm_guardian.alarms import dispatch, incidents

        if isinstance(error, TimeoutError):
            step = "End or resume the process that holds that lock"
        elif error.errno in (errno.ENOSPC, errno.EDQUOT):
            step = f"Free some space on the disk of {self._home.state}"
        else:
            step = "Make that path writable again"
        cause = f"the watcher cannot record events ({cause_of(error)})"
        fix = f"{step}. The watcher then catches up by itself."
        alarm = incidents.Alarm(self._home.path, KIND, cause, fix, lasted)
        dispatch.raise_alarm(self._settings, alarm)

    def _clear(self) -> None:
        from fm_guardian.alarms import dispatch

        # Nobody else closes it, so a store that is full or locked just now is asked again.
        if dispatch.clear_alarm(self._settings, self._home.path, KIND):
            self._may_be_open = False
