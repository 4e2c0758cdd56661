"""The summary goes through the outbox."""

from fm_guardian.alarms import dispatch
from fm_guardian.operate import summary
from fm_guardian.operate.report import report
from fm_guardian.settings import load
from fm_guardian.store.database import open_store
from tests.support.alarms import configure, dead, let_pass, reach, record, recorder


def a_pass(world):
    let_pass(600)
    world.fm()


def configure_with_a_home(world, *channels):
    configure(world, *channels)
    world.config.write_text(f'homes = ["{world.home()}"]\n{world.config.read_text()}')


def test_a_channel_that_was_down_gets_it_once_from_a_later_pass(world, phone):
    pager, got = recorder(world)
    configure_with_a_home(world, phone.url, pager)
    phone.down()
    sent = world.fm_json("report", "--send")["sent"]
    assert [each["error"] for each in sent] == ["connection refused", None]
    phone.up()
    for _ in range(2):
        a_pass(world)
    (message,) = phone.messages
    assert message.title == "Summary: nothing waiting for you" and got() == [message.message]
    assert phone.requests[0].priority == "low"
    assert ": 0 incidents" in world.fm("report").stdout and world.fm_json("alarm", "list")["incidents"] == []


def test_only_the_latest_is_retried_and_status_then_stops_saying_that_nobody_is_reached(world, phone):
    configure_with_a_home(world, phone.url)
    phone.down()
    for _ in range(2):
        world.fm("report", "--send", code=1)
    phone.up()
    a_pass(world)
    assert (len(phone.messages), reach().state) == (1, "reached")
    assert "reaching nobody" not in world.fm("status", code=None).stdout


def test_it_is_a_message_of_its_own_whatever_it_quotes(world, phone):
    configure(world, phone.url, group_wait=0)
    phone.down()
    record(dead(cause="No space left on device"), dead("/homes/other"))
    summary.send(load(), report(load(), 0, 1))
    phone.up()
    let_pass(600)
    with open_store(load()) as db:
        dispatch.send_due(load(), db)
    alarm, told = phone.messages
    assert (alarm.title, told.title) == ("2 homes: the session is gone", "Summary: 2 waiting for you")
    assert len(told.message.splitlines()) == 3 and "No space left" in told.message


def test_it_is_sent_while_the_store_cannot_be_written(world, phone):
    configure(world, phone.url, guardian=f'state_dir = "{world.root}/read-only/state"')
    (world.root / "read-only").mkdir(0o500)
    assert world.fm("report", "--send").stdout == "channel 1 (ntfy): sent\n"
    assert len(phone.messages) == 1
