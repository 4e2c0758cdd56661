"""Everything that a `Fleet` has on disk, as one file, and back again in another world.

What differs between two worlds is a placeholder: `@ROOT@`, `@UID@`, `@KEY home@` in a unit's name,
`@INODE file@`, `@SHA256 file@`, and `@T-12@` for twelve seconds before the snapshot.
A restored fleet is as after a power cut: its boot and its pids are gone.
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
from pathlib import Path

import tomli_w

from tests.contract.fleet import HOMES, Fleet

SNAPSHOT = Path(__file__).with_name("released") / "fleet.toml"
NO_SUCH_PID = 2**22 + 1


def save(fleet):
    root, now = fleet.world.root, int(time.time())
    folders = [fleet.world.user, *(fleet.state(name) for name in HOMES)]
    paths = sorted(path for folder in folders for path in folder.rglob("*"))
    literals = {
        str(Path(sys.executable).parent): "@ROOT@/venv/bin",
        str(root): "@ROOT@",
        f"tmux-{os.getuid()}": "tmux-@UID@",
        Path("/proc/sys/kernel/random/boot_id").read_text().strip(): "an-earlier-boot",
        **{_home_key(fleet, name): f"@KEY {name}@" for name in HOMES},
    }
    for path in paths:
        if path.name.endswith(".status"):
            literals[str(path.stat().st_ino)] = f"@INODE {path.relative_to(root)}@"
        elif path.name.endswith(".check.sh"):
            literals[_sha256(path)] = f"@SHA256 {path.relative_to(root)}@"

    def relative_time(found):
        offset = int(found[0]) - now
        return f"@T{offset:+}@" if abs(offset) < 86400 else found[0]

    def generalise(text):
        for literal, placeholder in literals.items():
            text = re.sub(rf"(?<!\d){re.escape(literal)}(?!\d)", placeholder, text)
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


def restore(world, venv):
    """The released fleet's files, with its agents running again and no manager yet."""
    fleet, root, now = Fleet(world, venv), world.root, int(time.time())
    keys = {name: _home_key(fleet, name) for name in HOMES}
    values = {
        "ROOT": lambda _: root,
        "UID": lambda _: os.getuid(),
        "KEY": keys.get,
        "INODE": lambda name: (root / name).stat().st_ino,
        "SHA256": lambda name: _sha256(root / name),
        "T": lambda offset: now + int(offset),
    }

    def fill(text):
        return re.sub(
            rf"@({'|'.join(values)}) ?([^@]*)@", lambda found: str(values[found[1]](found[2])), text
        )

    entries = tomllib.loads(SNAPSHOT.read_text())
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
    fleet.start_agents()
    fleet.agents["away"].draft("hold it")
    return fleet


def _home_key(fleet, name):
    return "".join(fleet.world.run("cksum", input=str(fleet.home(name))).stdout.split())


def _sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _dump(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        lines = [*db.iterdump(), f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]};"]
    return re.sub(r"\d\.\d+e\+09", lambda found: repr(float(found[0])), "\n".join(lines) + "\n")
