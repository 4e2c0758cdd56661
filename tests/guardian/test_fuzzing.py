"""Seeded damage to all that we parse. FM_TEST_FUZZ_ROUNDS sets how many rounds each test has."""

import contextlib
import os
import random
import shutil
import sqlite3
import time
from pathlib import Path

import pytest

from fm_guardian.agents import transcripts
from fm_guardian.agents.messages import MessageTime
from fm_guardian.agents.registry import program_of
from fm_guardian.agents.screens import judge_screen
from fm_guardian.alarms import last_good, unit_failure
from fm_guardian.errors import GuardianError
from fm_guardian.guardian.run_pass import run_pass
from fm_guardian.host import units
from fm_guardian.panes.model import Capture
from fm_guardian.settings import TABLE, load
from fm_guardian.store.database import FILE_NAME
from tests.support.fleet import Seams, add_mate, beat, configure, dead_home, healthy_home
from tests.support.screens import STOPS, TESTS

ROUNDS = int(os.environ.get("FM_TEST_FUZZ_ROUNDS", "5"))
ODD_TEXT = (
    *(b"", b"\0", b"\xff\xfe", b"\r", b"\n", b"\t", b"\xef\xbb\xbf", b"=", b'"', b"{", b"[" * 2000, b"null"),
    *(
        b"-1",
        b"9" * 5000,
        b"1e999",
        b"nan",
        "²٣".encode(),
        b"\\ud800",
        b"~nobody/",
        b"../",
        b"\x1b[",
        b"x" * 9000,
    ),
)
ODD_VALUES = (None, -1, 2**63 - 1, 1e299, -1e299, float("inf"), "", "x", "{}", "[]", "\0", b"\xff")


def seeds(per_round=1):
    for seed in range(ROUNDS * per_round):
        print("seed", seed)  # pytest shows it if the round fails
        yield random.Random(seed)


def mangle(data, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(data))
        data = data[:at] + chance.choice(ODD_TEXT) + data[at + chance.choice((0, 1, 8, len(data))) :]
    return data


class UsedFleet:
    """A fleet whose store has a row of every common kind, and one more home that dies before each pass."""

    def __init__(self, world):
        self.world, self.seams = world, Seams(world, relaunch="exit 1")
        (self.main, _), self.victim = healthy_home(world), world.home("victim")
        add_mate(world, self.main, dead_home(world, "mate"))
        listed = dead_home(world, "listed")
        for name, text in {
            "bin/fm-watch-arm.sh": "",
            "data/secondmates.md": f"- listed - (home: {listed}; scope: x; projects:; added 2026-01-01)\n",
            "state/.wake-queue": f"{int(time.time())}\t1\tsignal\twork\tdone: shipped\n",
            "state/work.status": "blocked: need a key\n",
            "state/.afk": "1\n",
        }.items():
            (self.main / name).parent.mkdir(exist_ok=True)
            (self.main / name).write_text(text)
        configure(world, [self.main, self.victim], guardian={"confirm": "0s"})
        world.fm("pause", listed)
        run_pass(load(), None)
        self.store = Path(load().state_dir, FILE_NAME)
        self.sound = self.store.read_bytes()
        world.task(self.victim, "work")

    def reset(self):
        beat(self.victim, 3600)
        for folder in (self.store.parent, self.world.run_dir / "fm-guardian"):
            shutil.rmtree(folder, ignore_errors=True)
        self.store.parent.mkdir()
        self.store.write_bytes(self.sound)
        (self.world.root / "escalate.calls").unlink(missing_ok=True)

    def assert_a_pass_alarms(self):
        run_pass(load(), None)
        assert f"{self.victim}: the session is gone" in str(self.seams.alarms())


@pytest.fixture
def fleet(world):
    return UsedFleet(world)


def test_a_flipped_bit_in_the_store_stops_no_alarm(fleet):
    used = [at for at, byte in enumerate(fleet.sound) if byte or at % 4096 < 16]  # most of a page is empty
    for chance in seeds():
        fleet.reset()
        damaged = bytearray(fleet.sound)
        damaged[chance.choice(used)] ^= 1 << chance.randrange(8)
        fleet.store.write_bytes(damaged)
        fleet.assert_a_pass_alarms()


def test_odd_values_in_stored_rows_stop_no_alarm(fleet):
    for chance in seeds():
        fleet.reset()
        with contextlib.closing(sqlite3.connect(fleet.store, isolation_level=None)) as db:
            for table in ("memory", "relaunches", "pauses", "stretches", "incidents", "deliveries", "reach"):
                rows = db.execute(f"SELECT rowid, * FROM {table}")
                row, at = chance.choice(rows.fetchall()), chance.randrange(1, len(rows.description))
                mangled = mangle(str(row[at]).encode(), chance).decode(errors="replace")
                change = f"UPDATE {table} SET {rows.description[at][0]} = ? WHERE rowid = ?"
                with contextlib.suppress(sqlite3.IntegrityError):
                    db.execute(change, (chance.choice((chance.choice(ODD_VALUES), mangled)), row[0]))
        fleet.assert_a_pass_alarms()


def test_damage_to_another_homes_records_registry_and_queue_stops_no_alarm(fleet):
    sound = {path: path.read_bytes() for path in fleet.main.rglob("*") if path.is_file()}
    for chance in seeds():
        fleet.reset()
        for path, data in sound.items():
            path.write_bytes(mangle(data, chance) if chance.random() < 0.5 else data)
        fleet.assert_a_pass_alarms()


def test_an_odd_config_value_stops_no_alarm_or_is_one_itself(fleet):
    last_good.remember(load())
    sound = fleet.world.config.read_bytes().partition(b"[guardian]")[0]
    # Paths and programs are left out: a mangled one would name something outside the test's own folder.
    keys = [
        row.key for name, row in TABLE.items() if row.key and isinstance(getattr(load(), name), int | float)
    ]
    for chance in seeds():
        fleet.reset()
        value = chance.choice((b'"30s"', b"5", b"0", b"true", b"1e308", b'"99999999d"'))
        value = mangle(value, chance) if chance.random() < 0.5 else value
        fleet.world.config.write_bytes(sound + chance.choice(keys).encode() + b" = " + value)
        try:
            load()
        except GuardianError as error:  # as the pass's unit then fails, and its handler runs
            failure = unit_failure.UnitFailure(units.PASS, True, "exit-code", str(error.exit_code), home="")
            assert (
                "the config is broken"
                in unit_failure.alarm_for(failure, last_good.load_or_last_good()[1]).cause
            )
        else:
            fleet.assert_a_pass_alarms()


def test_a_damaged_transcript_is_read_or_refused_as_malformed(tmp_path):
    samples, read = sorted((TESTS / "agents/samples/records").glob("*-transcript-*")), 0
    for chance in seeds(per_round=20):
        sample, path = chance.choice(samples), tmp_path / "transcript"
        path.write_bytes(mangle(sample.read_bytes(), chance))
        rules = program_of(sample.name.partition("-")[0]).records
        with contextlib.suppress(*transcripts.MALFORMED):  # what the reader of an agent's records reports
            read += rules.read_transcript(transcripts.newest_first(str(path)), "UTC") is not None
    assert read


def test_a_damaged_screen_still_gets_a_state(world):
    settings, samples = load(), list(STOPS.values())
    for chance in seeds(per_round=10):
        sample = chance.choice(samples)
        capture = Capture(mangle(sample.data, chance), sample.cursor, title=sample.title)
        status = judge_screen(capture, program_of(sample.harness), MessageTime(1.8e9, "UTC"), settings)
        assert not status.ended
