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


def fill(path, count):
    rows = (
        f"1\t{seq}\tsignal\tt.status:{seq}\tsignal: t.status: done: {'x' * 140}\n"
        for seq in range(1, count + 1)
    )
    (path / "state/.wake-queue").write_text("".join(rows))


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def test_an_append_does_not_read_the_rows_that_wait(path):
    home = Home(str(path))
    fill(path, 50_000)
    queue.append(home, [("check", "k", "the first sets the checkpoint")])
    (path / "state/.wake-queue.seq").unlink()
    before = bytes_read()
    (wake,) = queue.append(home, [("check", "k", "p")])
    assert (wake.seq, queue.count(home)) == (50_002, 50_002)
    assert bytes_read() - before < 50_000  # of 9 MB


def test_a_checkpoint_of_another_file_is_not_believed(path):
    home = Home(str(path))
    fill(path, 100)
    queue.append(home, [("check", "k", "p")])
    fill(path, 200)  # in place, so under the same inode
    assert (queue.count(home), queue.append(home, [("check", "k", "p")])[0].seq) == (200, 201)


def test_damage_before_the_checkpoint_is_still_set_aside(path):
    home = Home(str(path))
    fill(path, 100)
    queue.append(home, [("check", "k", "p")])
    with open(path / "state/.wake-queue", "r+b") as file:
        file.seek(file.read().index(b"\n1\t50\t") + 1)
        file.write(b"?")
    assert queue.read_mended(home)[-1].key.startswith(NOTICE)
    assert queue.count(home) == 101


def test_a_long_queue_is_counted_in_full_and_shown_a_page_at_a_time(world, path):
    fill(path, 100_000)
    shown = world.fm("wake", "wait", "--home", path).stdout.splitlines()
    rows = len(shown) - 2
    assert 0 < rows < 200
    assert shown[-2] == f"{100_000 - rows} more will follow, of 100000 in all."
    assert world.fm_json("wake", "ack", "--through", rows, "--home", path)["waiting"] == 100_000 - rows
    assert world.fm_json("status", "--home", path, code=None)["homes"][0]["waiting_wakes"] == 100_000 - rows


@pytest.mark.parametrize("words", ["wake list", "wake wait", "wake ack --through 1"])
def test_a_gigabyte_of_damage_is_refused_by_name_in_little_memory(world, path, words):
    with open(path / "state/.wake-queue", "wb") as file:
        file.truncate(1 << 30)
    done = world.run("bash", "-c", f"ulimit -v 400000; fm-guardian {words} --home {path}", code=1)
    assert f"{path}/state/.wake-queue: more than 16 MiB of it is damaged" in done.stderr
    assert (path / "state/.wake-queue").stat().st_size == 1 << 30
