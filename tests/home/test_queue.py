import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from fm_guardian.errors import GuardianError
from fm_guardian.home import queue
from fm_guardian.home.layout import Home
from fm_guardian.homes import open_home
from tests.support.world import queued

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\ufeff"), max_size=20)
NOTICE = "damaged-rows"


def flat(text):
    return text.translate(dict.fromkeys(map(ord, "\t\r\n\0"), " "))


class QueueModel(RuleBasedStateMachine):
    """The queue against a list, with the accidents that a crash or a stranger can cause."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        (self.root / "state").mkdir()
        self.home, self.file = Home(str(self.root)), self.root / "state/.wake-queue"
        self.rows, self.last, self.torn, self.aside = [], 0, None, []

    def teardown(self):
        shutil.rmtree(self.root)

    def expect(self, key, payload):
        self.last += 1
        self.rows.append((self.last, key, payload))

    def mended(self):
        if self.torn:
            self.expect(NOTICE, None)
            self.aside.append(self.torn)
            self.torn = None

    @rule(rows=st.lists(st.tuples(st.just("signal"), TEXT, TEXT), max_size=3))
    def append(self, rows):
        queue.append(self.home, rows)
        self.mended()
        for _, key, payload in rows:
            self.expect(flat(key), flat(payload))

    @rule(data=st.data())
    def ack(self, data):
        through = data.draw(st.integers(0, self.last))
        self.mended()
        assert queue.ack(self.home, through) == sum(seq <= through for seq, *_ in self.rows)
        self.rows = [row for row in self.rows if row[0] > through]

    @rule()
    def ack_what_nobody_saw(self):
        self.mended()
        with pytest.raises(GuardianError, match="no wake"):
            queue.ack(self.home, self.last + 1)

    @precondition(lambda self: not self.torn)
    @rule(length=st.integers(1, 30))
    def die_in_the_middle_of_a_row(self, length):
        self.last += 1
        (self.root / "state/.wake-queue.seq").write_text(f"{self.last}\n")
        self.torn = f"1700000000\t{self.last}\tcheck\tkey\ta payload that is cut"[:length]
        with open(self.file, "a") as file:
            file.write(self.torn)

    @precondition(lambda self: self.rows and self.rows[-1][0] == self.last)
    @rule(junk=st.sampled_from(["", "x\n", "0\n"]))
    def lose_the_sequence_file(self, junk):
        (self.root / "state/.wake-queue.seq").write_text(junk)

    @invariant()
    def shows_the_model(self):
        shown = [
            (wake.seq, NOTICE, None) if wake.key.startswith(NOTICE) else (wake.seq, wake.key, wake.payload)
            for wake in queue.read(self.home)
        ]
        assert shown == self.rows
        if self.aside:
            assert (self.root / "state" / queue.SET_ASIDE).read_text().split("\n")[:-1] == self.aside


TestQueueModel = QueueModel.TestCase
TestQueueModel.settings = settings(max_examples=40, stateful_step_count=25)


@pytest.fixture
def path(world):
    return world.home()


def test_reading_writes_nothing(path):
    (path / "state/.wake-queue").write_text("1\t1\tsignal\tk\tp\n2\t2\tsig")
    assert queue.read(Home(str(path))) == [queue.Wake(1, 1, "signal", "k", "p")]
    assert os.listdir(path / "state") == [".wake-queue"]


def test_a_row_that_cannot_be_shown_is_set_aside_with_a_notice(path):
    (path / "state/.wake-queue").write_text("1\t1\tsignal\tk\tone\nrubbish \x1b[2J\n\n3\t3\tcheck\tk\ttwo\n")
    one, two, notice = queue.read_mended(Home(str(path)))
    assert (one.payload, two.payload, notice.seq) == ("one", "two", 4)
    assert notice.payload.endswith("rubbish ?[2J")
    assert queue.ack(Home(str(path)), 4) == 3
    assert (path / "state/.wake-queue").read_text() == ""


def test_a_checkout_keeps_whole_lines_that_we_cannot_read(path):
    (path / "bin").mkdir()
    (path / "bin/fm-watch-arm.sh").touch()
    (path / "state/.wake-queue").write_text("v9 row\n")
    queue.append(open_home(path), [("check", "k", "p")])
    assert [row[-1] for row in queued(path)] == ["v9 row", "p"]


@pytest.mark.parametrize(
    ("before", "kept"),
    [
        ("pending:handling:g1", True),
        ("pending:downtime:g1", True),
        ("announced:handling:g1", True),
        ("announced:downtime:g1", False),
        ("acked:handling:g1", False),
        ("rubbish", False),
    ],
)
def test_an_append_publishes_downtime(path, before, kept):
    marker = path / "state/.watcher-down"
    marker.write_text(f"{before}\n")
    queue.append(Home(str(path)), [("check", "k", "p")])
    assert marker.read_text().startswith("pending:downtime:")
    assert marker.read_text().endswith(":g1\n") == kept


def test_a_huge_row_hides_no_other(path):
    (path / "state/.wake-queue").write_text(f"1\t1\tcheck\tk\t{'x' * 9_000_000}\n1\t2\tcheck\tk\tsmall\r\n")
    huge, small = queue.read(Home(str(path)))
    assert len(huge.payload) <= queue.ROW_LIMIT and small.payload == "small"


def test_a_fifo_is_an_error_and_no_wait(path):
    os.mkfifo(path / "state/.wake-queue")
    with pytest.raises(OSError, match="not a regular file"):
        queue.read(Home(str(path)))


def test_an_ack_leaves_its_time(path):
    home = Home(str(path))
    queue.append(home, [("check", "k", "p")])
    assert queue.last_ack(home) is None
    queue.ack(home, 1)
    assert queue.last_ack(home) == (path / "state" / queue.LAST_ACK).stat().st_mtime


OURS = """
import sys, time
from fm_guardian.home import queue
from fm_guardian.home.layout import Home
for number in range(int(sys.argv[3])):
    queue.append(Home(sys.argv[1]), [("check", f"{sys.argv[2]}-{number}", f"{sys.argv[2]} {number}")], 120)
    time.sleep(float(sys.argv[4]))
"""
THEIRS = (
    '. bin/fm-wake-lib.sh; for ((n = 0; n < $2; n++)); do fm_wake_append check "$1-$n" "$1 $n" || exit; done'
)


def assert_whole_and_in_order(home, writers, count):
    rows = queued(home)
    assert [int(row[1]) for row in rows] == list(range(1, len(writers) * count + 1))
    for name in writers:
        assert [row[4] for row in rows if row[4].split()[0] == name] == [f"{name} {n}" for n in range(count)]


def test_racing_writers_lose_nothing(world, path):
    writers = [world.spawn(sys.executable, "-c", OURS, path, name, 40, 0) for name in "abc"]
    assert [writer.wait(200) for writer in writers] == [0, 0, 0]
    assert_whole_and_in_order(path, "abc", 40)


def test_our_appends_raced_against_firstmates_lose_and_reorder_nothing(firstmate, world):
    home, count = world.checkout(firstmate), 30
    writers = [world.spawn("bash", "-c", THEIRS, "-", name, count, cwd=home) for name in "xy"]
    writers += [world.spawn(sys.executable, "-c", OURS, home, name, count, 0.1) for name in "ab"]
    assert [writer.wait(250) for writer in writers] == [0] * 4
    assert_whole_and_in_order(home, "abxy", count)
    sides = "".join("o" if row[4][0] in "ab" else "t" for row in queued(home))
    assert sides.count("ot") > 1, "the two sides never met"
    drained = world.run(home / "bin/fm-wake-drain.sh").stdout
    assert [row for row in drained.splitlines() if "\tcheck\t" in row] == list(map("\t".join, queued(home)))
