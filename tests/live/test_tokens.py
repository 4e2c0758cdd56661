"""The tokens in `report`, against those that the mock model reported to the real agents."""

import pytest

from tests.live.restoring import crash, only, wait_back, wait_known, watch
from tests.live.test_loops import FLAGS, call
from tests.support.monitoring import configure, start_monitor, stored

KINDS = ("input", "output", "cache_read", "cache_write")


def wait_counted(agent, *usages):
    """Each of `usages` is the replies that one agent got. Cline leaves out the 2 tokens of reasoning."""
    wanted = [list(map(sum, zip(*each, strict=True))) for each in usages]
    if agent.harness == "cline":
        wanted[0][1] -= 2 * len(usages[0])

    def counted():
        found = [each["tokens"] for each in agent.world.fm_json("report")["agent_history"]]
        return sorted([each[kind] or 0 for kind in KINDS] for each in found if each and each["complete"])

    try:
        agent.wait(lambda: counted() == sorted(wanted), f"the tokens {wanted}")
    except AssertionError as error:
        error.add_note(f"counted: {counted()}")
        raise


def test_the_report_has_what_the_model_reported(world, agent, phone):
    configure(world, phone, poll=2)
    start_monitor(world)
    agent.model.usage = []
    agent.start()
    for text in ("One", "Two", "Three"):
        agent.say(text)
    wait_counted(agent, agent.model.usage)


@pytest.mark.timeout(300)
@only("claude", "codex")
def test_a_subagent_a_restore_and_a_fork(world, agent, phone):
    watch(world, phone)
    model, is_claude = agent.model, agent.harness == "claude"
    model.usage = []
    agent.start(*FLAGS[agent.harness]).say("One")
    conversation = wait_known(agent, "idle")
    helper = ("Agent", {"description": "Help", "prompt": "Sub task", "subagent_type": "general-purpose"})
    model.play_for("Sub task", [call(agent.harness, 0)])
    model.play(
        [call(agent.harness, 1), call(agent.harness, 2)],
        [helper if is_claude else ("multi_agent_v1.spawn_agent", {"message": "Sub task"})],
    )
    agent.deliver("Two")
    agent.wait(lambda: len(model.usage) >= (7 if is_claude else 6), "both conversations to end")
    wait_known(agent, "idle")
    wait_counted(agent, model.usage)

    crash(agent)
    wait_back(agent, conversation)
    agent.say("Three")
    wait_counted(agent, before := list(model.usage))

    agent.start(*(["--resume", conversation, "--fork-session"] if is_claude else ["fork", conversation]))
    agent.say("Four")
    agent.wait(lambda: len(stored()) == 2, "the fork")
    wait_counted(agent, before, model.usage[len(before) :])
