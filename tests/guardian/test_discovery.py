import os

import pytest

from tests.support.fleet import add_mate, beat, configure, dead_home, healthy_home, rows

LINE = "- {} - Docs; (and more) (home: {}; scope: a; b (c); projects: ; added 2026-08-01)"


def listed(world, *arguments, **options):
    return rows(world.fm("--list", *arguments, **options).stdout)


def registry(main, *lines):
    (main / "data").mkdir()
    (main / "data/secondmates.md").write_bytes("\ufeff".encode() + "\r\n".join(lines).encode())


def test_secondmates_come_from_records_then_the_registry(world):
    main, _ = healthy_home(world)
    add_mate(world, main, world.home("api"))
    world.task(main, "far", kind="secondmate", home=main, remote_host="box")
    for mate in ("docs", "gpu"):
        world.task(main, mate, kind="secondmate")
    remote = "- gpu - GPU (host: rig; root: /r; home: /srv/gpu; scope: x; projects: a; added 2026-08-01)"
    registry(main, LINE.format("docs", world.home("docs é")), "", f" {remote} ")
    found = world.fm_json("--list", "--home", main)["homes"]
    assert [(home["id"], home["home"], home["reason"]) for home in found] == [
        (None, str(main), "watcher-fresh-model-autoarm"),
        ("api", f"{world.root}/api", "no-supervision-needed"),
        ("docs", f"{world.root}/docs é", "no-supervision-needed"),
        ("far", str(main), "remote-host-box"),
        ("gpu", "/srv/gpu", "remote-host-rig"),
    ]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([], "does not list it"),
        ([LINE.format("x", "/a")] * 2, "more than once"),
        (["- x - (home: /a"], "malformed"),
    ],
)
def test_a_record_that_cannot_be_resolved_is_reported(world, lines, cause):
    main = world.home()
    world.task(main, "x", kind="secondmate")
    registry(main, *lines)
    output = world.fm("--list", "--home", main).stdout
    assert rows(output)["x.meta"] == ("skip", "none", "unresolved-record")
    assert cause in output


def test_one_home_under_two_spellings_is_one_home(world):
    main, mate = world.home(), world.home("mate")
    (world.root / "alias").symlink_to(mate)
    for name, spelling in {"a": f"{mate}/", "b": world.root / "alias", "c": main}.items():
        world.task(main, name, kind="secondmate", home=spelling)
    output = world.fm("--list", env={"FM_GUARDIAN_HOMES": f"{main}:{main}/.\n{mate}"}).stdout
    assert [line.split("\t")[0] for line in output.splitlines() if line[0] != " "] == [
        f"home={main}",
        f"home={mate}",
    ]


@pytest.mark.parametrize("known_from", ["config", "an earlier pass"])
def test_a_secondmate_keeps_its_role_however_it_is_named(world, known_from):
    main, _ = healthy_home(world)
    mate = add_mate(world, main, world.home("mate"))
    configure(world, [main]) if known_from == "config" else world.fm("--home", main)
    world.task(mate, "work")
    found = listed(world, "--home", mate, env={"FM_GUARDIAN_RELAUNCH_CMD": "true"})
    assert found == {"mate": ("dead", "relaunch", "stale-beacon-session-dead-id-mate")}


def test_the_order_in_which_homes_are_named(world):
    a, b, c, d, e = (world.home(name) for name in "abcde")
    configure(world, [e])
    env = {"FM_GUARDIAN_HOMES": b, "FM_GUARDIAN_MAIN_HOME": c, "FM_HOME": d}
    assert list(listed(world, "--home", a, env=env)) == ["a"]
    for expected in "bcde":
        assert list(listed(world, env=env)) == [expected]
        env = dict(list(env.items())[1:])


def test_records_as_people_save_them_read_as_clean_ones(world):
    main, mate = world.home(), dead_home(world, "the mäte")
    (main / "state/m.meta").write_bytes(
        f"\ufeffkind = secondmate \r\n\r\nhome=/old\r\n home={mate} \r\n".encode()
    )
    (mate / "state/.lock").write_bytes(f"\ufeff {world.session(mate).pid} \r\n".encode())
    assert listed(world, "--home", main)["the mäte"][:2] == ("lapsed", "confirm-wedge")


@pytest.mark.parametrize("source", ["x-watch.check.sh", "procevent/a.source", "pr.check.sh pr.check-trust"])
def test_what_needs_supervision(world, source):
    home = world.home()
    (home / "state/procevent").mkdir()
    for name in (".hidden.meta", "stray.check.sh", "old.status"):
        (home / "state" / name).touch()
    (home / "state/dangling.meta").symlink_to("nowhere")
    assert listed(world, "--home", home)["main"][0] == "idle"
    for name in source.split():
        (home / "state" / name).touch()
    assert listed(world, "--home", home)["main"][0] == "dead"


def test_a_bad_home_is_reported_and_the_others_are_still_guarded(world):
    main, _ = healthy_home(world)
    fifo, huge, closed, locked = (
        add_mate(world, main, world.home(n)) for n in ("fifo", "huge", "closed", "locked")
    )
    os.mkfifo(fifo / "state/t.meta")
    with open(huge / "state/t.meta", "w") as file:
        file.truncate(100 << 20)
    (closed / "state").chmod(0)
    os.mkfifo(locked / "state/.lock")
    world.task(locked, "work")
    beat(fifo), beat(huge)
    add_mate(world, main, world.root / "mistyped")
    add_mate(world, main, dead_home(world, "zz"))
    output = world.fm("--home", main).stdout
    assert {name: row[0] for name, row in rows(output).items()} == {
        **dict.fromkeys(("main", "fifo", "huge"), "healthy"),
        "closed": "skip",
        "mistyped": "skip",
        "locked": "lapsed",
        "zz": "dead",
    }
    for cause in ("t.meta: not a regular file", "t.meta: larger than the limit", "state: Permission denied"):
        assert cause in output
    assert not (world.root / "mistyped").exists()
