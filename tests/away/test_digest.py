"""The typed line, the doorbell, and the cap's decisions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fm_guardian.away import diagnosis, digest, retype_limit
from fm_guardian.firstmate import doorbell
from fm_guardian.firstmate.checkout import Checkout
from fm_guardian.home.layout import Home
from fm_guardian.panes.submit import check_text
from fm_guardian.settings.loading import resolve
from tests.support.away import Stay
from tests.support.world import wait_for

# What a later firstmate documents of its doorbell.
DOORBELL = r"""#!/bin/bash
case "$1" in
  record)
    [ ! -e "$FM_HOME/broken" ] || { echo no room >&2; exit 1; }
    mkdir -p "$FM_HOME/state/operational-inbox"
    file="$FM_HOME/state/operational-inbox/$(date +%s)-$RANDOM.msg"
    printf '\xe2\x81\xa3FIRSTMATE_OP: v1 %s: %s' "$2" "$(cat)" >"$file"
    echo ": Firstmate operational input waiting: read '$file' and handle its contents."
    ;;
  *) exit 2 ;;
esac
"""


@given(
    st.lists(st.text(min_size=1, max_size=30) | st.text("é@ \\!x", min_size=200), min_size=1, max_size=40),
    st.integers(0, 10**7),
    st.integers(0, 10**7),
    st.text(max_size=400) | st.text("x", min_size=190, max_size=260),
    st.booleans(),
)
def test_any_items_give_one_short_line_that_may_be_typed(items, more, earlier, state, checkout):
    path = digest.path_to_type(f"/{state}", ".subsuper-digests/1234567890-0123abcd.txt")
    text, names_file = digest.compose(
        items,
        len(items) + more,
        earlier,
        path,
        (Checkout if checkout else Home)("/").digest_frame(len(items) + more),
    )
    check_text(text)
    assert " @" not in text
    assert text.endswith("daemon-managed)" if checkout else "(end of digest)")
    assert (path in text) if names_file else (" | ".join(items) in text and not more and not earlier)


def test_a_field_is_cut_with_a_marker():
    assert diagnosis.field("raw", b"abcde", 2) == "raw_len=5 raw_hex=61 62 (+3_more) raw_text=ab"
    assert diagnosis.field("raw", b"", 2) == "raw_len=0 raw_hex=none raw_text=none"


@pytest.mark.parametrize(
    ("tries", "entered", "capped", "distinct", "now", "step"),
    [
        (0, False, False, False, 1089, "batching"),
        (0, False, False, False, 1090, "type"),
        (1, False, False, False, 1100, "finish"),
        (1, True, False, False, 1299, "await-retry"),
        (1, True, False, False, 1300, "retry"),
        (1, True, False, False, 900, "retry"),
        (2, False, False, False, 1400, "finish"),
        (2, True, True, False, 99999, "capped"),
        (2, True, True, True, 1179, "capped"),
        (2, True, True, True, 1180, "re-arm"),
    ],
)
def test_the_next_step_follows_from_the_attempt_and_its_age(tries, entered, capped, distinct, now, step):
    attempt = retype_limit.TypedDigest("c", 1, "text", tries, 1090, entered) if tries else None
    facts = {"capped": capped, "distinct": distinct, "since": 1000, "now": now}
    assert retype_limit.decide(attempt, settings=resolve({}, {}), **facts) == step


def bare_checkout(world, **scripts):
    """Just enough to count as one. Its watcher only waits."""
    home = world.home()
    (home / "bin").mkdir()
    idle = "#!/bin/sh\nwhile kill -0 $PPID; do sleep 1; done\n"
    for name, text in {"watch-arm": idle, "watch": idle, **scripts}.items():
        path = home / f"bin/fm-{name.replace('_', '-')}.sh"
        path.write_text(text)
        path.chmod(0o755)
    return home


def test_delivery_is_confirmed_and_marked_though_the_agent_strips_the_prefix(world):
    stay = Stay(world, "strips-mark", home=bare_checkout(world)).on()
    (stay.state / "api.status").write_text("done: x\n")
    stay.delivered("done: x")
    stay.stop()
    (said,) = stay.agent.submitted()
    assert said.startswith("FIRSTMATE_OP: v1 away-supervisor: Supervisor escalate (1 event(s)): api.status")
    assert stay.agent.pastes() == [f"\u2063{said}"]
    assert "has no doorbell" in stay.daemon.stderr.read()


def test_a_doorbell_is_used_where_there_is_one(world):
    home = bare_checkout(world, operational_input=DOORBELL)
    stay = Stay(world, "strips-mark busy", home=home).on()
    (stay.state / "api.status").write_text("done: x\n")
    stay.streak("busy", 3)
    (home / "broken").touch()
    stay.agent.set_mode("strips-mark")
    stay.streak("doorbell")
    assert stay.agent.received() == b""
    (home / "broken").unlink()
    (said,) = wait_for(stay.agent.submitted)
    stay.stop()
    (record,) = stay.state.glob("operational-inbox/*.msg")
    assert said.startswith(f": Firstmate operational input waiting: read '{record}'")
    assert record.read_text().startswith(
        f"{doorbell.PREFIX}Supervisor escalate (1 event(s)): api.status: done: x"
    )
    assert "doorbell" not in stay.daemon.stderr.read()
