"""The public interface of an installation, as sets of one-line facts. A later release may only add facts."""

import functools
import json
import re
import tomllib

from tests.contract import snapshot
from tests.contract.crew import Crew
from tests.contract.fleet import Fleet
from tests.support.world import age, report, wait_for

# Asking Typer is one process in place of forty `--help` calls, and it also knows the hidden options.
_LIST_COMMANDS = """
import typer.main
from fm_guardian.cli.app import app

def walk(command, name):
    print(name)
    positions = [each for each in command.params if each.param_type_name == "argument"]
    for number, each in enumerate(positions, 1):
        print(f"{name}: argument {number}")
        if each.nargs == -1:
            print(f"{name}: argument {number} may be repeated")
    print(f"{name}: needs {sum(each.required for each in command.params)} argument(s) or option(s)")
    for each in command.params:
        if each not in positions:
            for option in each.opts:
                print(f"{name}: {option}" if each.is_flag else f"{name}: {option} VALUE")
                if each.multiple:
                    print(f"{name}: {option} may be repeated")
    for word, child in getattr(command, "commands", {}).items():
        walk(child, f"{name} {word}")

walk(typer.main.get_command(app), "fm-guardian")
"""


def _python(world, venv, *words, **options):
    return world.run(f"{venv}/bin/python", "-P", *words, **options)


def _fm(world, venv, *words, **options):
    return _python(world, venv, "-m", "fm_guardian", *words, **options)


def commands(world, venv, release):
    """Commands, their arguments and their options."""
    facts = set(_python(world, venv, "-c", _LIST_COMMANDS).stdout.splitlines())
    # A later release may need fewer, as when `pause --all` takes the place of a name.
    for fact in list(facts):
        if found := re.fullmatch(r"(.*): needs (\d+) .*", fact):
            facts.remove(fact)
            facts |= {f"{found[1]}: needs at most {most} argument(s)" for most in range(int(found[2]), 3)}
    return facts


def settings(world, venv, release):
    """Each key's default, and the value that each key and each variable gives."""
    inputs = tomllib.loads((snapshot.RELEASED / release / "every-setting.toml").read_text())

    def shown(how, env=None):
        found = json.loads(_fm(world, venv, "config", "show", "--json", env=env).stdout)["settings"]
        return {
            f"{how}: {name} = {json.dumps(row['value'])} from {row['source']}" for name, row in found.items()
        }

    facts = shown("nothing set") | shown("variables", inputs["variables"])
    facts |= {fact for fact in shown("alias", {"FM_GUARD_GRACE": 7}) if "FM_GUARD_GRACE" in fact}
    folders = {"XDG_STATE_HOME": "/state", "XDG_CONFIG_HOME": world.root}
    facts |= {fact for fact in shown("XDG_STATE_HOME", folders) if "/state/" in fact}
    world.configure(inputs["file"])
    facts |= shown("file")
    moved = world.config.rename(world.root / "moved.toml")
    facts |= {
        fact for fact in shown("FM_GUARDIAN_CONFIG", {"FM_GUARDIAN_CONFIG": moved}) if " homes =" in fact
    }
    return {fact.replace(str(world.root), "") for fact in facts}


def tab_lines(world, venv, release):
    """What `--list` and a pass print, and the fields of the event log, for a home of each class."""
    homes = {name: world.home(name, ["work"]) for name in ("healthy", "lapsed", "dead", "mate", "paused")}
    for name, home in homes.items():
        age(home / "state/.last-watcher-beat", 0 if name == "healthy" else 3600)
    for name in ("healthy", "lapsed"):
        world.session(homes[name])
    world.task(homes["healthy"], "mate", kind="secondmate", home=homes.pop("mate"))
    world.task(homes["healthy"], "far", kind="secondmate", home="/far", remote_host="box")
    seam = world.script("seam", "true")
    env = {f"FM_GUARDIAN_{name}": seam for name in ("ARM_LAUNCHER", "RELAUNCH_CMD", "ESCALATE_CMD")}
    env["FM_GUARDIAN_HOMES"] = ":".join(
        map(str, [*homes.values(), world.home("idle"), world.root / "missing"])
    )
    _fm(world, venv, "pause", homes["paused"], env=env)
    facts = set()
    for words in (["--list"], ["--dry-run"], []):
        for line in _fm(world, venv, *words, env=env).stdout.splitlines():
            stable = line.partition(":")[0] if line.startswith("  ") else line  # a note's text is a message
            facts.add(f"{''.join(words) or 'pass'}: {stable}")
    for line in world.log().splitlines():
        stamp, *fields, _detail = line.split("\t")
        facts.add("\t".join(["log: " + re.sub(r"\d", "0", stamp), *fields]))
    return {
        re.sub(r"^log: \S{19}[+-]0000", "log: STAMP", fact).replace(str(world.root), "") for fact in facts
    }


def _shape(value, path=""):
    """Every path in a JSON value, with its type unless it is null."""
    if isinstance(value, dict):
        for key, inner in value.items():
            name = "*" if path.endswith((".seconds", ".settings")) else key  # their keys are data
            yield from _shape(inner, f"{path}.{name}")
    elif isinstance(value, list):
        for inner in value:
            yield from _shape(inner, f"{path}[]")
    kinds = {dict: "object", list: "list", str: "string", bool: "boolean", int: "number", float: "number"}
    if path:
        yield path
        if value is not None:
            yield f"{path} is {kinds[type(value)]}"


def _visit(user, facts, line, *, note="", pin_exit=True, **options):
    """Run one command, and add its exit code and its JSON fields to `facts`."""
    words = [user.home(word[1:]) if word[0] == "~" else word for word in line.split()]
    done = user.fm(*words, code=None, **options)
    if pin_exit:
        facts.add(f"exit {done.returncode}: {line}{note}")
    if "--json" in words:
        command = re.match(r"(agent|alarm|away|check|config|pane|session|wake) \S+|\S+", line)[0]
        facts.update(f"json {command}: {fact}" for fact in _shape(json.loads(done.stdout)))
    return done.stdout


def outputs(world, venv, release):
    """JSON fields, exit codes and metrics, from a tour of the released fleet."""
    fleet, facts = snapshot.restore(Fleet(world, venv), release), set()
    visit = functools.partial(_visit, fleet, facts)
    visit("away status --home ~away --json", note=" (no daemon)")
    visit("--list --json")
    world.start_manager()
    visit("install --json")
    for name in ("away", "capped"):
        wait_for(lambda name=name: fleet.json("away", "status", home=name)["daemon"], "the daemon")
    fleet.await_pass()
    for line in _READING:
        visit(line)
    facts.update(_metrics(visit("status --prometheus")))
    visit("doctor --json", pin_exit=False)  # it depends on this machine's linger
    visit("pane classify - --cursor 2,2 --harness claude --json", input=_capture(world))
    visit("pane read fleet:away --json")

    world.manager.ctl("stop", "fm-guardian.timer", "fm-guardian.service", "fm-guardian-watcher@*")
    visit("check add --json --home ~dead new -- echo red")
    other = world.spawn(world.agent_program(), "600")
    visit(f"session claim --json --force --home ~desk --pid {other.pid}", pin_exit=False)
    for line in _CHANGING:
        visit(line)
    report(fleet.home("back"), "api", "resolved: given")
    visit("away off --home ~back", note=" (resolved)")

    world.configure('[alarms]\nchannels = ["command:exit 1"]\n')
    visit("alarm test --json", note=" (a broken channel)")
    visit("alarm send --now --json", note=" (a broken channel)")
    visit("--list", note=" (no home)")
    world.configure("misspelt = 1\n")
    for line in (
        "config check",
        "--list",
        "watch --home ~desk",
        "away run --home ~away",
        "doctor",
        "uninstall",
    ):
        visit(line, note=" (a broken config)")
    # Whether `install` still has steps to show depends on how far its first pass has got.
    # So does the state of each agent, and `agent_outputs` has their fields.
    return {
        fact
        for fact in facts
        if not re.match(r"json install: \.homes\[]\.steps\[]|json .*: \.agent(s|_history)\[]", fact)
    }


def agent_outputs(world, venv, release):
    """The same for a crew, which the installation itself takes through a night."""
    crew, facts = Crew(world, venv), set()
    visit = functools.partial(_visit, crew, facts)
    manager = world.start_manager()
    crew.live_through_a_night()
    crew.await_pass()
    for line in _READING_AGENTS:
        visit(line)
    facts.update(_metrics(visit("status --prometheus")))
    for line in visit("agent list").splitlines():
        name, harness, _state, _duration, _attach = line.split("\t")
        facts.add(f"agent list: {name}\t{harness}")
    for each in crew.agent_list().values():
        facts.add(f"agent list --json: {each['name']} is {each['state']}, cause {each['cause']}")
    for line in _CHANGING_AGENTS:
        visit(line)
    facts.update(
        f"unit {unit}" for unit in manager.active("fm-guardian*.timer") + manager.active("*-monitor.service")
    )
    return facts


_READING_AGENTS = (
    *("agent list --json", "status --json", "report --json", "alarm list --json", "--list --json"),
    *("agent restore resting --dry-run", "agent restore --all --dry-run", "agent restore", "monitor"),
    *("agent restore nobody", "agent forget api", "agent forget nobody", "alarm remove 9"),
)
_CHANGING_AGENTS = (
    *("alarm snooze lost --for 1h --json", "alarm snooze --for 0", "pause api --for 1h --json"),
    *("resume api --json", "pause --all --json", "agent forget lost", "agent forget resting"),
    *("report --send", "resume --all --json", "alarm add command:true", "alarm remove 2 --json"),
)
_READING = (
    *("--version", "-h", "--no-such-option", "no-such-command", "report --since never"),
    *("status --json", "status --home ~desk", "report --json", "alarm list --json"),
    *("config show --json", "config check --json", "pane read fleet:nowhere"),
    *("away status --home ~away --json", "away status --home ~capped --json", "away status --home ~desk"),
    *("away run --home ~desk", "watch --home ~desk", "check list --home ~desk --json"),
    *("check list --home ~away --json", "check list --home ~nowhere", "check list"),
    *("wake list --home ~desk --json", "wake wait --home ~desk --json", "wake wait --home ~checkout"),
    "wake wait --timeout 0 --home ~dead",
)
_CHANGING = (
    *("check run new --home ~dead --json", "check run failing --home ~desk --json"),
    *("check remove new --home ~dead --json", "check remove new --home ~dead"),
    *("wake ack --through 1 --home ~dead --json", "wake ack --through 999 --home ~desk"),
    *("away on --home ~away --json", "away off --home ~back --json", "away off --home ~checkout --json"),
    *("resume ~paused --json", "relaunch paused --home ~desk --json", "pause ~paused --for 1h --json"),
    *(
        "report --since 1h --json",
        "alarm test --json",
        "alarm add command:true --json",
        "alarm add off",
        "--json",
    ),
)


def _capture(world):
    return world.tmux("capture-pane", "-e", "-p", "-t", "fleet:away") + "\n"


def _metrics(text):
    for line in text.splitlines():
        if line.startswith("# TYPE "):
            yield "metric " + line.removeprefix("# TYPE ")
        elif not line.startswith("#"):
            name = re.match(r"\w+", line)[0]
            for label, value in re.findall(r'(\w+)="([^"]*)"', line):
                yield f"metric {name} has label {label}" + (f"={value}" if label == "class" else "")


PROBES = {probe.__name__: probe for probe in (commands, settings, tab_lines, outputs, agent_outputs)}
