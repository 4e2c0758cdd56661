"""Everything that a `Fleet` or a `Crew` has on disk, as one file, and back again in another world.

What differs between two worlds is a placeholder: `@ROOT@`, `@UID@`, `@INODE file@`, `@SHA256 file@`,
`@T-12@` or `@ISO-12@` for twelve seconds before the snapshot, and those of the fleet or crew itself.
A restored one is as after a power cut: its boot and its pids are gone.
"""

import contextlib
import hashlib
import os
import re
import sqlite3
import stat
import sys
import time
import tomllib
from datetime import datetime
from pathlib import Path

import tomli_w

from fm_guardian.host.files import short_hash

RELEASED = Path(__file__).with_name("released")
RELEASES = ("d34695a", "d968c0c")
EARLIER_BOOT = "an-earlier-boot"
NO_SUCH_PID = 2**22 + 1


def save(user):
    root, now = user.world.root, int(time.time())
    paths = sorted(path for folder in user.folders() for path in folder.rglob("*"))
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    literals = {
        **{literal: placeholder for placeholder, literal in user.placeholders().items()},
        os.path.realpath(sys.executable): "@PYTHON@",
        str(Path(sys.executable).parent): "@ROOT@/venv/bin",
        str(root): "@ROOT@",
        f"tmux-{os.getuid()}": "tmux-@UID@",
        boot: EARLIER_BOOT,
    }
    for path in paths:
        if path.name.endswith(".status"):
            literals[str(path.stat().st_ino)] = f"@INODE {path.relative_to(root)}@"
        elif path.name.endswith(".check.sh"):
            literals[_sha256(path)] = f"@SHA256 {path.relative_to(root)}@"
        elif path.suffix == ".sqlite3":  # an incident knows its agent by a hash of the fingerprint
            for rest in re.findall(rf"{boot}(:\d+:\d+)", _dump(path)):
                literals[short_hash(boot + rest)] = short_hash(EARLIER_BOOT + rest)

    def relative_date(found):
        return f"@ISO{int(datetime.fromisoformat(found[0] + 'Z').timestamp()) - now:+}@"

    def relative_time(found):
        offset = int(found[0]) - now
        return f"@T{offset:+}@" if abs(offset) < 86400 else found[0]

    def generalise(text):
        for literal, placeholder in literals.items():
            text = re.sub(rf"(?<!\d){re.escape(literal)}(?!\d)", placeholder, text)
        text = re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?=\.\d+Z)", relative_date, text)
        return re.sub(r"(?<![\d.])\d{10}(?=(\d{9})?\b)", relative_time, text)

    entries = {}
    for path in paths:
        info = path.lstat()
        entry = {"mode": f"{stat.S_IMODE(info.st_mode):o}", "mtime": str(info.st_mtime_ns)}
        if path.is_symlink():
            entry = {"link": os.readlink(path)}
        elif path.is_dir():
            entry = {"mode": entry["mode"], "folder": "yes"}
        elif path.suffix == ".sqlite3":
            entry["sql"] = _dump(path)
        elif path.name in ("pid", ".lock", ".supervise-daemon.pid"):
            entry["text"] = f"{NO_SUCH_PID}\n"
        elif path.name == "pid-identity":  # its command line, in hex, has this machine's paths
            entry["text"] = path.read_text().partition("cmdline-hex=")[0] + "cmdline-hex=00\n"
        elif path.name == "watcher-path":
            entry["text"] = re.sub(r".*/fm_guardian/", "/released/fm_guardian/", path.read_text())
        else:
            entry["text"] = path.read_text()
        entries[generalise(str(path.relative_to(root)))] = {k: generalise(v) for k, v in entry.items()}
    return tomli_w.dumps(entries, multiline_strings=True)


def restore(user, release):
    """Give a new fleet or crew the files that the release left. There is no manager yet."""
    root, now, own = user.world.root, int(time.time()), user.placeholders()
    values = {
        "ROOT": lambda _: root,
        "UID": lambda _: os.getuid(),
        "PYTHON": lambda _: os.path.realpath(sys.executable),
        "INODE": lambda name: (root / name).stat().st_ino,
        "SHA256": lambda name: _sha256(root / name),
        "T": lambda offset: now + int(offset),
        "ISO": lambda offset: time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now + int(offset))),
    }

    def fill(text):
        for placeholder, literal in own.items():
            text = text.replace(placeholder, literal)
        return re.sub(
            rf"@({'|'.join(values)}) ?([^@]*)@", lambda found: str(values[found[1]](found[2])), text
        )

    entries = tomllib.loads((RELEASED / release / user.SNAPSHOT).read_text())
    for name in sorted(entries, key=lambda name: bool(re.search("@INODE|@SHA256", str(entries[name])))):
        path, entry = root / fill(name), {key: fill(value) for key, value in entries[name].items()}
        if "link" in entry:
            path.symlink_to(entry["link"])
            continue
        if "folder" in entry:
            path.mkdir(exist_ok=True)
        elif "sql" in entry:
            with contextlib.closing(sqlite3.connect(path)) as db:
                db.executescript(entry["sql"])
        else:
            path.write_text(entry["text"])
        path.chmod(int(entry["mode"], 8))
        if "mtime" in entry:
            os.utime(path, ns=(int(entry["mtime"]),) * 2)
    user.set_the_scene()
    return user


def _sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _dump(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        lines = [*db.iterdump(), f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]};"]
    return re.sub(r"\d\.\d+e\+09", lambda found: repr(float(found[0])), "\n".join(lines) + "\n")
