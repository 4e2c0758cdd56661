import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fm_guardian.home import status
from fm_guardian.home.layout import Home
from fm_guardian.settings import load


def drain(path, cursor=()):
    """Every new line, with the cursor going through JSON at each step."""
    lines = []
    while True:
        reading = status.read_new(str(path), status.Cursor(*json.loads(json.dumps(cursor))))
        lines, cursor = lines + reading.lines, reading.cursor
        if not reading.more:
            return lines, cursor


def add(path, data):
    with open(path, "ab") as file:
        file.write(data)


@pytest.fixture
def log(world):
    return world.home() / "state/t.status"


@pytest.mark.parametrize(
    "tags", ["", " [key=merged]", " [at=1] [key=a]", " corr=0123456789abcdef", " [at=1:2]"]
)
@pytest.mark.parametrize(
    ("line", "relevant"),
    [
        ("done{}: x", True),
        ("Done{}: x", True),
        ("failed{}: x", True),
        ("blocked{}: x", True),
        ("needs-decision{}: x", True),
        ("note{}: pr READY", True),
        ("note{}: hello", False),
        ("working{}: not done: yet, or merged", False),
        ("paused{}: until merged", False),
        ("resolved{}: merged", False),
        ("captain-held{}: merged", False),
    ],
)
def test_tags_never_change_whether_a_line_gets_through(world, line, tags, relevant):
    assert status.is_relevant(line.format(tags), load()) == relevant


def test_the_captains_pattern_replaces_the_rule(world):
    settings = load()._replace(captain_re="^shipped:", paused_verb="idle")
    lines = ["shipped [at=1]: x", "done: x", "working: shipped:", "idle: x"]
    assert [status.is_relevant(line, settings) for line in lines] == [True, False, False, False]
    assert status.is_paused("idle: x", settings) and not status.is_paused("paused: x", settings)


@given(st.lists(st.text("abc: é", max_size=8)), st.sampled_from(["\n", "\r\n"]), st.data())
def test_however_the_writes_are_split_each_line_is_read_once(lines, newline, data):
    rest, seen, cursor = "".join(line + newline for line in lines).encode(), [], ()
    with tempfile.TemporaryDirectory() as folder:
        while rest:
            size = data.draw(st.integers(1, len(rest)))
            add(Path(folder, "log"), rest[:size])
            new, cursor = drain(Path(folder, "log"), cursor)
            rest, seen = rest[size:], seen + new
    assert seen == [line.strip() for line in lines if line.strip()]


@pytest.mark.parametrize("report", ["done: x", "needs-decision [key=a]: which?"])
@pytest.mark.parametrize("read_before", [True, False])
def test_a_report_after_a_line_that_a_full_disk_cut_is_a_line(log, report, read_before):
    log.write_text("working: a\n")
    cursor = drain(log)[1] if read_before else ()
    cut = "working: ".ljust(4096 - 11, "b")
    add(log, f"{cut}{report}\n".encode())
    assert drain(log, cursor)[0][-2:] == [cut, report]


def test_a_report_after_a_cut_line_past_the_limit_is_a_line(log):
    log.write_text("working: ".ljust(3 * 4096, "b"))
    _, cursor = drain(log)
    add(log, b"done: x\n")
    assert drain(log, cursor)[0] == ["done: x"]


def test_a_report_after_a_line_with_no_newline_is_a_line(log):
    seen, cursor = [], ()
    for write in ("working: a", "done: b", "failed: c", " and more\n", "working: half done: d\n"):
        add(log, write.encode())
        lines, cursor = drain(log, cursor)
        seen += lines
    assert seen == ["working: a", "done: b", "failed: c and more", "working: half done: d"]


@pytest.mark.parametrize("after", ["done: 2\n", "x\n", "done: 2\nand more\n"])
def test_a_log_rewritten_in_place_is_read_again(log, after):
    log.write_text("done: 1\n")
    _, cursor = drain(log)
    log.write_text(after)
    assert drain(log, cursor)[0] == after.splitlines()


def test_a_replaced_log_repeats_only_if_its_old_lines_changed(log):
    old = "working: a\n" * 50 + "working: b\n" + "working: c\n" * 50
    log.write_text(old)
    _, cursor = drain(log)
    for text, expected in ((old + "done: x\n", 1), (old.replace("working: b", "blocked: b") + "x\n", 102)):
        log.with_name("new").write_text(text)
        os.link(log, log.with_name(f"keeps-the-inode-{expected}"))
        log.with_name("new").rename(log)
        assert len(drain(log, cursor)[0]) == expected


def test_a_huge_line_is_judged_by_its_start_and_hides_nothing(log):
    add(log, b"done: " + b"x" * 3_000_000)
    (first,), cursor = drain(log)
    assert first.startswith("done: x") and len(first) == status.LINE_LIMIT
    add(log, b"x failed: still the same line\nblocked: next\n")
    assert drain(log, cursor)[0] == ["blocked: next"]


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbfdone: x\r\n\r\n",
        b"  done: x  \r",
        b"\0" * 600_000 + b"done: x\n",
        "done: x\n".encode("utf-16-le"),
    ],
    ids=["bom-crlf", "cr", "hole", "utf-16"],
)
def test_logs_as_they_are_really_saved(log, data):
    add(log, data)
    assert drain(log)[0] == ["done: x"]


def test_last_line(log):
    home = Home(str(log.parents[1]))
    assert status.last_line(home, "t") == ""
    add(log, b"working: a\n" * 5000 + b"done: b\r\n \n")
    assert status.last_line(home, "t") == "done: b"
    os.mkfifo(log.with_name("f.status"))
    assert status.last_line(home, "f") == ""
    with pytest.raises(OSError, match="not a regular file"):
        status.open_blockers(home, "f")


def test_a_blocker_stays_open_until_its_key_is_closed(log):
    log.write_text(
        "blocked: one\nblocked [key=a]: two\nblocked: [key=b] three\nworking: on\n"
        "needs-decision [key=c]: four\n"
        "resolved [key=a]: ok\nresolved: see [key=b]\nblocked [at=1] [key=d]: five"
    )
    assert [(each.key, each.text) for each in status.open_blockers(Home(str(log.parents[1])), "t")] == [
        ("b", "three"),
        ("d", "five"),
    ]


@pytest.mark.parametrize("at", range(9))
def test_a_log_rewritten_in_the_middle_of_a_read_loses_no_line(log, monkeypatch, at):
    log.write_text("working: 1\n")
    _, cursor = drain(log)
    add(log, b"working: 2\n")
    real, calls = os.pread, iter(range(1000))

    def racing(*arguments):
        if next(calls) == at:
            log.write_text("blocked: 3\nblocked: 4\nblocked: 5\n")
        return real(*arguments)

    monkeypatch.setattr(os, "pread", racing)
    seen = []
    for _ in range(3):  # the rewrite falls in one of the first two, and is itself a reason to look again
        new, cursor = drain(log, cursor)
        seen += new
    assert seen[-3:] == ["blocked: 3", "blocked: 4", "blocked: 5"]


@pytest.mark.parametrize("compared", [1 << 30, 1000])
def test_a_70_mb_log_that_is_saved_again_gives_only_its_new_line(log, monkeypatch, compared):
    monkeypatch.setattr(status, "_COMPARE_LIMIT", compared)
    old = (b"done: " + b"x" * 7000 + b"\n") * 10_000
    log.write_bytes(old)
    new = status.NewLines([], status.Cursor(), more=True)
    while new.more:
        new = status.read_new(str(log), new.cursor)
    log.with_name("saved").write_bytes(old + b"done: new\n")
    log.with_name("saved").replace(log)
    assert status.read_new(str(log), new.cursor).lines == ["done: new"]
