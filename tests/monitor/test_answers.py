"""From a prompt to a tap and back: a foreground monitor, a real ntfy server, and Telegram's stand-in."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from fm_guardian.settings import load
from fm_guardian.store import cards, requests
from fm_guardian.store.database import open_store
from tests.support.answering import configure, in_store, is_heard, listen, once_stored
from tests.support.fake_telegram import FakeTelegram
from tests.support.monitoring import ignoring_others, named_agent, phase_of, start_monitor, wait_stored
from tests.support.real_ntfy import TOKEN, RealNtfy
from tests.support.world import COMMAND, wait_for


@pytest.fixture
def ntfy():
    with RealNtfy() as phone:
        yield phone


@pytest.fixture
def telegram():
    with FakeTelegram() as phone:
        yield phone


@pytest.fixture(params=["ntfy", "telegram"])
def phone(request):
    return request.getfixturevalue(request.param)


def command(world, *words):
    return world.fm(*words, code=None)


def listed(world, name):
    agents = json.loads(command(world, "agent", "list", "--json").stdout)["agents"]
    return next(each for each in agents if each["name"] == name)


def answers(world):
    found = json.loads(command(world, "report", "--json").stdout)["answers"]
    return [
        (each["answer"], each["request"] or each["text"], each["source"], each["problem"]) for each in found
    ]


def test_a_tap_allows_once_and_never_the_same_command_that_waits_next(world, phone):
    agent = named_agent(world, "fmg-once")
    listen(world, phone)
    agent.play("permission", words="make deploy")
    agent.queue("permission", words="make deploy")
    first = phone.wait("make deploy", "Allow")
    assert list(first.buttons) == ["Allow", "Deny", "Snooze 2h"] and first.urgent

    phone.tap(first, "Allow")
    assert not phone.wait("allowed, this once").urgent
    wait_for(lambda: not phone.has_buttons(first), "the buttons to go")
    second = phone.wait("make deploy", "Allow")
    phone.tap(first, "Allow")
    phone.wait("nothing was done, because that button has been used")
    phone.tap(first, "Deny")
    phone.wait("nothing was done, because that message is out of date")
    assert agent.answered() == [["make deploy", "Yes"]]

    phone.tap(second, "Deny")
    phone.wait("Outcome: denied")
    assert agent.ran() == ["make deploy"] and agent.answered()[1] == ["make deploy", "Esc"]
    given = answers(world)
    assert [each[:2] for each in given if not each[3]] == [("allow", "make deploy"), ("deny", "make deploy")]
    assert len(given) == 4 and all(each[2].startswith("channel 1") for each in given)
    assert "allow, from channel 1" in command(world, "report").stdout

    # No token, login or command is kept or logged.
    tokens = [json.dumps(each.buttons) for each in (first, second)]
    log = world.log()
    kept = Path(load().state_dir, "guardian.sqlite3").read_text("latin-1")
    for secret in (TOKEN, *(word for each in tokens for word in each.split('"') if len(word) == 32)):
        assert secret not in log + kept
    assert "make deploy" not in log and "action=answer" in log


def test_a_prompt_answered_at_the_desk_loses_its_buttons(world, phone):
    agent = named_agent(world, "fmg-desk")
    listen(world, phone)
    agent.play("permission", words="make one")
    agent.queue("permission", words="make two")
    first = phone.wait("make one", "Allow")
    world.tmux("send-keys", "-t", agent.pane, "1")
    wait_for(lambda: not phone.has_buttons(first), "the buttons to go")
    phone.tap(first, "Allow")
    phone.wait("nothing was done, because that message is out of date")
    assert agent.ran() == ["make one"] and phone.wait("make two", "Allow")


def test_a_question_a_plan_and_what_cannot_be_shown(world, ntfy):
    agent = named_agent(world, "fmg-kinds")
    listen(world, ntfy)
    agent.play("question", words="Which service?")
    agent.queue("plan", words="Move it")
    agent.queue("permission", words="echo " + "long " * 900)
    ntfy.tap(ntfy.wait("Which service?", "search"), "search")
    ntfy.tap(ntfy.wait("Move it", "Approve"), "Approve")
    cut = ntfy.wait("can only be refused", "Deny")
    assert list(cut.buttons) == ["Deny", "Snooze 2h"]
    (question, plan) = agent.answered()
    assert question[1] == "search" and "auto" not in plan[1]


def test_a_refused_answer_gets_new_buttons(world, ntfy):
    agent = named_agent(world, "fmg-again")
    listen(world, ntfy)
    agent.play("permission", words="make it")
    first = ntfy.wait("make it", "Allow")
    world.tmux("copy-mode", "-t", agent.pane)
    ntfy.tap(first, "Allow")
    ntfy.wait("nothing was done, because")
    world.tmux("send-keys", "-t", agent.pane, "-X", "cancel")
    wait_for(lambda: not ntfy.has_buttons(first), "the buttons to go")
    ntfy.tap(ntfy.wait("make it", "Allow"), "Allow")
    wait_for(lambda: agent.ran() == ["make it"], "the command")


def test_with_the_defaults_nothing_listens_and_no_message_has_a_button_or_a_request(world, phone):
    agent = named_agent(world, "fmg-plain")
    world.configure(
        f'[agents]\nask_after = 0\n{ignoring_others(world)}\nwatch = "all"\n'
        f'[alarms]\nchannels = ["{phone.url}"]\n'
    )
    monitor = start_monitor(world)
    agent.play("permission", words="make secret")
    wait_stored(**{"fmg-plain": "asking"})
    if isinstance(phone, RealNtfy):  # Apprise, which sends a plain channel, knows no other Telegram server
        told = phone.wait("asks for permission")
        assert not told.buttons and "make secret" not in told.text and "agent answer fmg-plain" in told.text
    assert not in_store(cards.listeners) and not in_store(cards.offers)
    sockets = subprocess.run(["ss", "-Htuanp"], capture_output=True, text=True, check=True).stdout
    assert f"pid={monitor.pid}," not in sockets


def test_continue_interrupt_and_snooze(world, ntfy):
    agent = named_agent(world, "fmg-others")
    listen(world, ntfy)
    agent.play("401")
    told = ntfy.wait("needs a login", "Continue")
    ntfy.tap(told, "Snooze")
    ntfy.wait("snoozed")
    assert in_store(lambda db: db.execute("SELECT snoozed_until > 0 FROM incidents").fetchone()[0])
    agent.next_turns("working")
    ntfy.tap(told, "Continue")
    ntfy.wait("Outcome: continued")
    assert agent.submitted() == ["continue"]

    text = world.config.read_text().replace("poll = 1\n", "poll = 1\nbusy_max = 1\n")
    world.configure(text)
    ntfy.tap(ntfy.wait("stalled", "Interrupt"), "Interrupt")
    ntfy.wait("Outcome: interrupted")
    wait_stored(**{"fmg-others": "idle"})


def test_a_grouped_message_loses_no_agents_buttons(world, ntfy):
    names = ("fmg-crew-a", "fmg-crew-b")
    agents = [named_agent(world, name) for name in names]
    listen(world, ntfy)
    for each in agents:
        each.play("finished")
    wait_stored(**dict.fromkeys(names, "idle"))
    os.kill(int(world.tmux("display", "-p", "#{pid}")), signal.SIGKILL)
    assert ntfy.wait("2 agents").urgent
    first, second = (ntfy.wait(name, "Restore") for name in names)
    assert not (first.urgent or second.urgent)
    ntfy.tap(first, "Restore")
    ntfy.tap(second, "Forget")
    ntfy.wait("Outcome: restored")
    ntfy.wait("Outcome: forgotten")
    wait_stored(**{names[0]: "idle", names[1]: None})
    wait_for(lambda: not any(each.buttons for each in ntfy.showing()), "all buttons to go")


def test_a_reply_answers_a_question_in_plain_text_and_stays_text(world, telegram):
    agent = named_agent(world, "fmg-reply")
    listen(world, telegram)
    agent.play("finished", words="It builds.\n\nShall I push it?")
    told = once_stored(telegram.wait("Shall I push it?", "Continue"))
    assert not told.urgent
    row = listed(world, "fmg-reply")
    assert (row["state"], row["cause"], row["next"]["owner"]) == ("idle", "question", "person")
    telegram.reply(told, "yes, from a stranger", user=666)
    for text, why in (
        ("/logout", "starts with '/'"),
        ("!rm -r .", "starts with '!'"),
        ("a\x1b[Ab", "control"),
    ):
        telegram.reply(told, text)
        telegram.wait(why)
    telegram.reply(told, "x" * 1_000_000)
    telegram.wait("is longer than")
    telegram.reply(None, "hello")
    telegram.wait("must be a reply")
    assert not agent.received()
    telegram.reply(told, "Yes; kill-server\nEnter $(id)")
    telegram.wait("took the text")
    telegram.reply(told, "again")
    telegram.wait("out of date")
    assert agent.submitted() == ["Yes; kill-server Enter $(id)"]


def test_text_is_no_answer_to_a_dialog_but_may_follow_a_denial(world, telegram):
    agent = named_agent(world, "fmg-instead")
    listen(world, telegram)
    agent.play("permission", words="make it")
    told = once_stored(telegram.wait("make it", "Allow"))
    telegram.tap_as(666, told, "Allow")
    telegram.reply(told, "1")
    telegram.wait("takes no text")
    assert not agent.received()
    telegram.tap(told, "Deny")
    telegram.reply(once_stored(telegram.wait("reply to this message")), "Run the tests instead")
    wait_for(lambda: agent.submitted() == ["Run the tests instead"], "the text")
    assert not agent.ran()


def test_a_flood_and_a_break_replay_nothing_and_lose_no_tap(world, ntfy):
    agent = named_agent(world, "fmg-flood")
    monitor = listen(world, ntfy)
    agent.play("permission", words="make one")
    agent.queue("permission", words="make one")
    first = ntfy.wait("make one", "Allow")
    for number in range(100):
        ntfy.send_token(f"{number:032}")
    ntfy.tap(first, "Allow")
    for _ in range(20):
        ntfy.tap(first, "Allow")
    wait_for(lambda: not ntfy.has_buttons(first), "the buttons to go")
    second = ntfy.wait("make one", "Allow")
    assert agent.ran() == ["make one"]
    monitor.kill()
    monitor.wait()
    ntfy.restart()
    ntfy.tap(second, "Deny")
    start_monitor(world)
    ntfy.wait("Outcome: denied")
    assert [each[1] for each in agent.answered()] == ["Yes", "Esc"]
    assert sum("has been used" in each.text for each in ntfy.history()) == 2


def test_a_monitor_that_is_killed_after_its_key_never_sends_it_again(world, ntfy):
    agent = named_agent(world, "fmg-killed")
    monitor = listen(world, ntfy)
    agent.play("permission", words="make it")
    told = ntfy.wait("make it", "Allow")
    agent.set_mode("deaf")
    ntfy.tap(told, "Allow")
    wait_for(lambda: phase_of("fmg-killed") == "answering" and agent.received(), "the key")
    monitor.kill()
    monitor.wait()
    start_monitor(world)
    ntfy.wait("it may have been sent, and is not confirmed")
    again = command(world, "agent", "answer", "fmg-killed", "allow")
    assert again.returncode == 1 and "that has had its answer" in again.stderr
    assert agent.received() == b"1" and not in_store(requests.waiting)


def test_a_tap_that_comes_again_as_its_cursor_was_not_stored_has_one_outcome(world, telegram):
    def polls():
        return sum(method == "getUpdates" for method, _ in telegram.calls)

    agent = named_agent(world, "fmg-again")
    listen(world, telegram, alarms="retry_after = 1")
    agent.play("permission", words="make it")
    told = telegram.wait("make it", "Allow")
    with open_store(load()) as db:
        db.execute("CREATE TRIGGER cut BEFORE INSERT ON listeners BEGIN SELECT RAISE(ABORT, 'cut'); END")
    before = polls()
    telegram.tap(told, "Allow")
    wait_for(lambda: polls() > before + 1, "the tap to come again")
    with open_store(load()) as db:
        db.execute("DROP TRIGGER cut")
    telegram.wait("allowed, this once")
    assert [(each[0], each[3]) for each in answers(world)] == [("allow", None)]


def test_the_test_alarm_proves_the_way_back(world, phone):
    configure(world, phone.answering_url)
    unheard = command(world, "alarm", "test")
    assert unheard.returncode == 1 and "no monitor runs" in unheard.stdout
    start_monitor(world)
    untapped = command(world, "alarm", "test", "--wait", "1s", "--json")
    assert untapped.returncode == 1 and "no tap came" in json.loads(untapped.stdout)["way_back"][0]["error"]
    test = world.spawn(COMMAND, "alarm", "test", stdout=subprocess.PIPE, text=True)
    wait_for(lambda: sum("test alarm" in each.text for each in phone.history()) == 3, "the third test")
    phone.tap(phone.wait("test alarm", "Test"), "Test")
    assert "the way back works" in test.communicate(timeout=60)[0] and test.returncode == 0


def test_a_deaf_listener_is_an_alarm_and_fails_doctor(world, telegram):
    def finding():
        found = json.loads(command(world, "doctor", "--json").stdout)["checks"]
        return next(each for each in found if each["check"] == "answers")

    listen(world, telegram, alarms="retry_after = 0.5")
    assert finding()["state"] == "ok"
    telegram.webhook = "https://example.org/hook"
    telegram.restart()
    assert telegram.wait("cannot be heard").urgent
    assert finding()["state"] == "fail" and "webhook" in finding()["detail"]
    telegram.webhook = ""
    telegram.wait("Recovered")


@pytest.mark.parametrize("monitored", [True, False])
def test_a_shell_alone_is_enough(world, monitored):
    agent = named_agent(world, name := f"fmg-shell-{monitored}")
    world.configure(f'[agents]\nask_after = 0\n[alarms]\nchannels = ["command:touch {world.root}/told"]\n')
    if monitored:  # and otherwise the agent is not even watched
        configure(world, "command:true")
        start_monitor(world)
    agent.play("permission", words="make one")
    agent.queue("question", words="Which service?")
    request = wait_for(lambda: listed(world, name)["request"], "its request")
    assert (request["kind"], request["text"], request["doubt"]) == ("permission", "make one", None)
    assert "  | make one" in command(world, "agent", "answer", name).stdout

    def fails(code, why, *words):
        done = command(world, "agent", *words)
        assert done.returncode == code and why in done.stderr, done.stderr

    fails(1, "a dialog is open", "say", name, "yes")
    fails(1, "no longer waits", "answer", name, "allow", "--request", "another")
    assert f"--request {request['digest']} " in command(world, "agent", "answer", name).stdout
    fails(2, "Nothing lasting", "answer", name, request["options"][1])
    fails(2, "no answer to this", "answer", name, "1")
    assert not agent.received()
    allowed = command(world, "agent", "answer", name, "allow", "--request", request["id"])
    assert allowed.stdout == f"{name}: allowed, this once.\n"
    fails(2, "billing, search, deny", "answer", name, "allow")
    assert command(world, "agent", "answer", name, "Search").returncode == 0
    assert agent.answered() == [["make one", "Yes"], ["Which service?", "search"]]
    fails(1, "has no request", "answer", name, "deny")
    fails(1, "would make it a command", "say", name, "/exit")
    agent.draft("half a thought")
    fails(1, "a draft", "say", name, "Push it")
    agent.draft("")
    assert command(world, "agent", "say", name, "Push it").returncode == 0
    assert agent.submitted() == ["Push it"]
    assert monitored or not (world.root / "told").exists()


def test_with_nobody_awake_three_prompts_are_denied_and_the_agent_is_told(world, ntfy):
    agent = named_agent(world, "fmg-night")
    configure(world, ntfy.url, agents="deny_after = 1")
    start_monitor(world)
    agent.next_turns("permission")
    agent.play("permission", words="make deploy")
    wait_for(lambda: len(agent.submitted()) == 3, "three messages", 90)
    wait_for(
        lambda: listed(world, "fmg-night")["next"] == {"owner": "person", "action": None, "at": None}, "it"
    )
    assert not agent.ran() and len(agent.answered()) == 3
    assert all("Nobody is here" in each for each in agent.submitted())
    assert answers(world)[0] == ("deny", "make deploy", "agents.deny_after", None)
    assert command(world, "report", "--send").returncode == 0
    assert "make deploy" not in ntfy.wait("3 prompts denied").text


def test_taps_that_a_stranger_could_have_made_are_void_and_new_buttons_follow_the_mend(world, ntfy):
    agent = named_agent(world, "fmg-exposed")
    listen(world, ntfy, alarms="retry_after = 0.5")
    agent.play("permission", words="make it")
    told = ntfy.wait("make it", "Allow")
    ntfy.access("everyone", ntfy.topic, "read-only")
    # Any change to the channel makes a new listener, which checks the topic at once.
    configure(world, "command:true", ntfy.answering_url, alarms="retry_after = 0.5")
    ntfy.wait("anybody can read its topic")
    ntfy.tap(told, "Allow")
    ntfy.access("everyone", ntfy.topic, "deny")
    ntfy.wait("that message is out of date")
    wait_for(lambda: not ntfy.has_buttons(told), "the buttons to go")
    assert not agent.received()
    ntfy.tap(ntfy.wait("make it", "Allow"), "Allow")
    wait_for(agent.ran, "the command")


def test_an_alarm_stays_on_the_phone_while_its_prompt_cannot_be_read(world, ntfy):
    agent = named_agent(world, "fmg-small")
    listen(world, ntfy)
    agent.play("permission", words="make it")
    told = ntfy.wait("make it", "Allow")
    world.tmux("resize-window", "-t", agent.pane, "-y", 4)
    wait_for(lambda: not in_store(cards.offers), "the offer to go")
    assert command(world, "alarm", "send").returncode == 0
    assert told in ntfy.showing()


def test_the_retries_of_an_outage_send_no_new_buttons(world, ntfy):
    agent = named_agent(world, "fmg-outage")
    listen(world, ntfy, agents="auto_continue = true\ncontinue_after = 0.05")
    agent.next_turns("529")
    agent.play("529")
    told = ntfy.wait("overloaded", "Continue", timeout=120)
    tries = len(agent.submitted())
    wait_for(lambda: len(agent.submitted()) >= tries + 2, "more tries")
    assert [each.ref for each in ntfy.history()] == [told.ref]


def test_a_listener_is_known_to_hear_after_the_store_is_lost(world, telegram):
    listen(world, telegram)
    Path(load().state_dir, "guardian.sqlite3").unlink()
    telegram.send_token("unknown")
    wait_for(is_heard, "the listener's row")
