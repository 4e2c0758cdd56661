import pytest

from tests.support.screens import SAMPLES, STOPS
from tests.support.stand_in_agent import StandIn

DRAFT = SAMPLES["codex-busy_draft"]


def test_classify_explains_its_verdict(world):
    words = ("pane", "classify", DRAFT.path, "--cursor", "43,32", "--harness")
    found = world.fm_json(*words, "codex")
    assert (found["composer"], found["busy"], found["row"], found["text"]) == (
        "pending",
        True,
        32,
        DRAFT.typed,
    )
    assert f"row 32:   {DRAFT.typed}" in world.fm(*words, "codex").stdout
    assert world.fm_json(*words, "none")["composer"] == "unknown"


def test_classify_reads_stdin_and_shows_no_escape(world):
    said = world.fm("pane", "classify", "-", input="\x1b]0;title\x07❯ \n").stdout
    assert "composer: unknown" in said
    assert "\x1b" not in said


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["classify", "/nowhere"], 1, "cannot read /nowhere: No such file"),
        (["classify", "/dev/zero"], 1, "not a regular file"),
        (["classify", DRAFT.path, "--cursor", "3"], 2, "a column and a row"),
        (["classify", DRAFT.path, "--harness", "clod"], 2, "'clod' is not known"),
        (["read", "a:b", "--backend", "zellij"], 2, "not supported"),
        (["read", "a:b"], 1, "cannot read a:b"),
    ],
)
def test_mistakes_are_named(world, words, code, message):
    assert message in world.fm("pane", *words, code=code).stderr


def test_read_tells_whether_a_live_pane_could_be_typed_into(world):
    agent = StandIn.in_tmux(world)
    found = world.fm_json("pane", "read", agent.target)
    assert (found["composer"], found["busy"], found["deliverable"]) == ("empty", False, True)
    world.tmux("copy-mode", "-t", agent.pane)
    said = world.fm("pane", "read", agent.pane).stdout
    assert "composer: unknown" in said
    assert "refused (copy-mode)" in said
    assert agent.received() == b""


def test_classify_and_read_give_the_state(world):
    words = ("pane", "classify", STOPS["codex-limit_other_day"].path, "--harness", "codex")
    found = world.fm_json(*words, env={"TZ": "Europe/Berlin"})
    assert (found["state"], found["state_cause"], found["until"]) == ("limited", None, 1798534380)
    agent = StandIn.in_tmux(world, harness="claude")
    agent.play("429")
    found = world.fm_json("pane", "read", agent.target)
    assert (found["state"], found["state_cause"], found["until"]) == ("error", "rate-limit", None)
    assert "state:    stopped: rate limited" in world.fm("pane", "read", agent.target).stdout
