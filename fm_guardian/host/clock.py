"""Time as the guardian counts it: awake time, within one boot."""

import functools
import time
from typing import NamedTuple


class Instant(NamedTuple):
    wall: float  # for people and for comparing with mtimes; it can step either way
    awake: float  # stands still in suspend; comparable between processes of one boot
    boot: str

    def since(self, earlier: "Instant") -> float:
        """The seconds between them. Within one boot, no suspend or correction moves that."""
        if self.boot == earlier.boot:
            return self.awake - earlier.awake
        return max(self.awake, self.wall - earlier.wall)

    def wall_of(self, earlier: "Instant") -> float:
        """That instant as the wall clock would now date it: moved by any suspend or correction since."""
        return earlier.wall + round(self.wall - earlier.wall - self.since(earlier))

    def at_wall(self, wall: float) -> "Instant":
        """The instant of a wall time, such as a record's, if the clock has not moved since."""
        return Instant(wall, self.awake - (self.wall - wall), self.boot)


@functools.cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def now() -> Instant:
    return Instant(time.time(), time.monotonic(), boot_id())


def booted_at() -> float:
    """The wall time of boot. A step of the clock moves it."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def stamp(wall: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(wall))
