"""A night with quiet hours: ten stand-in agents, a foreground monitor and a real ntfy server."""

from fm_guardian.alarms import incidents
from tests.support.alarms import hours_from_now
from tests.support.answering import configure, in_store, listen
from tests.support.monitoring import named_agent, start_monitor, wait_stored
from tests.support.real_ntfy import RealNtfy
from tests.support.world import wait_for


def test_only_the_last_working_agent_wakes_and_the_morning_repeats_what_is_open(world):
    with RealNtfy() as phone:

        def loud():
            return [one for one in phone.history() if one.urgent]

        def ask(names, command):
            for name in names:
                agents[name].play("permission", words=f"{command} {name}")
            return [phone.wait(f"{command} {name}", "Allow") for name in names]

        agents = {f"fmg-night{at}": named_agent(world, f"fmg-night{at}") for at in range(10)}
        *others, last = agents
        monitor = listen(world, phone, alarms=f'quiet_hours = "{hours_from_now(-2, 2)}"')
        for agent in agents.values():
            agent.play("working")
        wait_stored(**dict.fromkeys(agents, "working"))

        for names, command in ((others, "make lint"), (others[:2], "make docs")):
            for shown in ask(names, command):
                phone.tap(shown, "Allow")
            for name in names:
                wait_for(lambda: f"{command} {name}" in agents[name].ran(), "the command")  # noqa: B023
            wait_for(lambda: not in_store(incidents.open_incidents), "the stops to end")
        overnight = ask(others, "make deploy")
        assert len(in_store(lambda db: incidents.select(db, "kind = 'agent-stop'"))) == 20
        assert loud() == []

        ask([last], "make release")
        (woken,) = loud()
        assert "no agent is working" in woken.text and "9 more waiting" in woken.text
        assert "Allow" in woken.buttons and all(name in woken.text for name in agents)

        configure(world, phone.answering_url, alarms=f'quiet_hours = "{hours_from_now(-4, -2)}"')
        wait_for(lambda: not any(map(phone.has_buttons, overnight)), "new buttons to replace the night's")
        _, repeat = loud()
        assert repeat.text.startswith("Still: 9 agents") and all(name in repeat.text for name in others)

        monitor.terminate()
        monitor.wait(60)
        start_monitor(world)
        for name in others[:2]:
            phone.tap(phone.wait(f"make deploy {name}", "Allow"), "Allow")
            wait_for(lambda: f"make deploy {name}" in agents[name].ran(), "the command")  # noqa: B023
        phone.wait_for(lambda: len(in_store(incidents.open_incidents)) == 8, "those two to go on")
        assert loud() == [woken, repeat]
