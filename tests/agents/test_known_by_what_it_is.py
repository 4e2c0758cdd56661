"""Renamed binaries, scripts, names that collide, and the programs that the user names."""

import shutil
import subprocess
import sys
import threading
import time

import pytest

from fm_guardian.agents import command_lines, finding, program_files, registry
from fm_guardian.errors import ConfigError
from fm_guardian.host import proc
from fm_guardian.settings.loading import resolve
from tests.support.world import wait_for

NPM = "/usr/lib/node_modules"
VENV = "/home/user/venv"
NODE, PYTHON = "/usr/bin/node", "/usr/bin/python3.12"
LINKS = {
    "/usr/bin/cn": f"{NPM}/@continuedev/cli/dist/cn.js",
    "/usr/bin/auggie": f"{NPM}/@augmentcode/auggie/augment.mjs",
    "/usr/bin/g": f"{NPM}/@google/gemini-cli/bundle/gemini.js",
}
WAIT = "import time; print(flush=True); time.sleep(600)\n"
CODEX = b"\0tui/src/chatwidget/input_restore.rs\0"
CLAUDE = b"\0/$bunfs/root/claude-code.d.ts-49630be7.txt.zst\0"
OPENCODE = b"\0--user-agent=opencode/1.19.5 --use-system-ca --\0"


@pytest.fixture(autouse=True)
def no_chosen_programs():
    yield
    registry.watch_also(())


@pytest.fixture
def shape(monkeypatch):
    """A process that is only described, with files that hold nothing."""

    def described(comm, command, executable):
        monkeypatch.setattr(proc, "executable", lambda pid: executable)
        return proc.Process(1, comm, "S", 0, 1, 0, 1, 0, command.replace(" ", "\0").encode())

    monkeypatch.setattr(program_files, "real_path", lambda pid, path: LINKS.get(path, path))
    monkeypatch.setattr(program_files, "marked", lambda running, marks: dict.fromkeys(running))
    return described


# As the real programs showed them, but for their folders.
REAL = [
    ("amp", "amp", "/usr/bin/amp", f"{NPM}/@sourcegraph/amp/node_modules/@ampcode/cli/bin/amp.exe"),
    ("auggie", "MainThread", "node /usr/bin/auggie", NODE),
    ("cn", "MainThread", "node /usr/bin/cn", NODE),
    ("droid", "droid", "/usr/bin/droid", f"{NPM}/droid/bin/droid"),
    ("kimi", "kimi-code", "kimi-code", NODE),
    ("kimi", "kimi", f"{VENV}/bin/python {VENV}/bin/kimi", PYTHON),
    ("aider", "aider", f"{VENV}/bin/python {VENV}/bin/aider", PYTHON),
    ("openhands", "openhands", f"{VENV}/bin/python {VENV}/bin/openhands", PYTHON),
    ("vibe", "vibe-rs", *[f"{VENV}/lib/python3.12/site-packages/vibe/_bin/vibe-rs"] * 2),
    ("cn", "bun", "bun run /usr/bin/cn", "/usr/bin/bun"),
    ("auggie", "deno", "deno run -A /usr/bin/auggie", "/usr/bin/deno"),
    (None, "vibe-app-server", f"{VENV}/bin/python {VENV}/bin/vibe-app-server", PYTHON),
]
MADE_UP = [
    ("codex", "codex-raw", "codex-raw", "/nix/store/x/bin/codex-raw"),
    ("cursor", ".cursor-agent-w", "agent", "/nix/store/x/bin/.cursor-agent-wrapped"),
    ("cursor", "MainThread", "agent index.js", "/home/user/.local/share/cursor-agent/versions/1/node"),
    ("claude", "c", "c", "/home/user/.local/share/claude/versions/2.1.220"),
    ("gemini", "MainThread", "node --require /x/hook.js /usr/bin/g", NODE),
    ("gemini", "deno", "deno run -A npm:@google/gemini-cli@latest", "/usr/bin/deno"),
    ("aider", "python3", "python3 -X utf8 -m aider", PYTHON),
    ("kiro-cli", "kiro-cli-chat", "kiro-cli-chat chat", "/usr/bin/kiro-cli-chat"),
    (None, "codex-linux-san", "codex-linux-sandbox ls", "/usr/bin/codex"),
    (None, "claude.exe", "rg word", "/usr/bin/claude.exe"),
    (None, "python3", "python3 pi.py", PYTHON),
    (None, "python3", "python3 -c claude", PYTHON),
    (None, "python3", "python3 -m fm_guardian claude", PYTHON),
    (None, "bash", "bash -c claude", "/usr/bin/bash"),
    (None, "MainThread", f"node {NPM}/opencode-ai/node_modules/tsx/cli.js", NODE),
    (None, "MainThread", "node /home/user/cn.js", NODE),
    *((None, name, f"{name} /usr/bin/cn", f"/usr/bin/{name}") for name in ("vim", "less", "grep", "cp")),
]


@pytest.mark.parametrize(("harness", "comm", "command", "executable"), REAL + MADE_UP)
def test_the_shape_of_a_process(shape, harness, comm, command, executable):
    assert registry.harness_of(shape(comm, command, executable)) == harness
    assert harness is None or registry.worth_reading([(1, comm)]) == [1]


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("amp threads continue", "agent"),
        ("amp -x hello", "run"),
        ("amp --no-tui", "helper"),
        ("droid exec hello", "run"),
        ("droid daemon", "helper"),
        ("aider --message=hello", "run"),
        ("auggie --mcp", "helper"),
        ("cn --version", "helper"),
        ("kimi -m web", "agent"),
    ],
)
def test_runs_and_helpers_of_programs_known_by_name(shape, command, kind):
    name = command.split()[0]
    process, rules = shape(name, command, ""), registry.program_of(name).command_line
    assert command_lines.is_run(process, rules) == (kind == "run")
    assert command_lines.is_helper(process, rules) == (kind != "agent")


def test_the_m_that_names_a_module_is_not_aiders_message(shape):
    assert finding.is_agent(shape("python3", "python3 -m aider", PYTHON))


def binary(world, name, mark=b"", size=40 << 20):
    """`sleep`, as large as an agent, with a mark near its end."""
    path = world.root / name
    shutil.copy(shutil.which("sleep"), path)
    with open(path, "r+b") as file:
        file.seek(size)
        file.write(mark + bytes(60_000))
    return path


def script(world, name, text=""):
    path = world.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{sys.executable}\n{text}\n{WAIT}")
    path.chmod(0o755)
    return path


def started(world, *argv, **options):
    process = world.spawn(*argv, stdout=subprocess.PIPE, **options)
    with process.stdout:
        process.stdout.readline()
    return process


def found(process):
    """Its harness, on which the list of all and the look at one pid must agree."""
    wait_for(lambda: proc.read(process.pid).cmdline, "its command line")
    one = finding.running_program(process.pid)
    listed = {each.process.pid: each.harness for each in finding.running_programs()}
    assert listed.get(process.pid) == (one and one.harness)
    return one and one.harness


@pytest.mark.parametrize(
    ("mark", "harness"), [(CODEX, "codex"), (CLAUDE, "claude"), (OPENCODE, "opencode"), (b"", None)]
)
def test_a_renamed_binary_is_known_by_its_mark_even_once_deleted(world, mark, harness):
    process = world.spawn(path := binary(world, "cx", mark), 600)
    path.unlink()
    assert found(process) == harness


def test_a_program_that_has_an_agents_file_open_is_none(world):
    path = binary(world, "codex", CODEX)
    tail = world.spawn("tail", "-n0", "-f", path)
    wait_for(lambda: str(path) in proc.open_files(tail.pid), "the open file")
    assert found(tail) is None


def test_a_binary_is_read_once(world, monkeypatch):
    path = binary(world, "cx", CODEX)
    assert found(world.spawn(path, 600)) == "codex"
    monkeypatch.setattr(program_files, "_ends", lambda path: b"")
    assert found(world.spawn(path, 600)) == "codex"


def test_an_exec_under_the_same_pid_is_followed(world):
    text = f"read word; exec {binary(world, 'cx', CODEX)} 600"
    process = world.spawn("sh", "-c", text, stdin=subprocess.PIPE)
    assert found(process) is None
    process.stdin.close()
    wait_for(lambda: proc.read(process.pid).comm == "cx", "the exec")
    assert found(process) == "codex"


def test_links_under_other_names(world):
    (world.root / "c").symlink_to(world.agent_program("claude"))
    (world.root / "g").symlink_to(script(world, "node_modules/@google/gemini-cli/index.js"))
    assert found(world.spawn(world.root / "c", 600)) == "claude"
    assert found(started(world, sys.executable, "g", cwd=world.root)) == "gemini"


@pytest.mark.parametrize("name", ["amp", "cn", "crush", "droid", "goose", "vibe"])
def test_a_shared_name_is_too_little_until_the_user_names_it(world, name):
    process = world.spawn(world.agent_program(name), 600)
    assert found(process) is None
    registry.watch_also([name])
    assert found(process) == name


def test_a_shared_name_with_its_proof(world):
    assert found(started(world, script(world, "vibe", "# from vibe.cli.launcher import main"))) == "vibe"
    assert found(world.spawn(binary(world, "droid", b"\n---- Bun! ----\n"), 600)) == "droid"


@pytest.mark.parametrize(
    ("name", "held"), [("goose", "data/goose/sessions/sessions.db"), ("crush", ".crush/crush.db")]
)
def test_a_file_that_is_opened_later_proves_a_shared_name(world, name, held):
    program = script(world, name, f"print(flush=True); input(); held = open({held!r})")
    script(world, held)
    process = world.spawn(program, cwd=world.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    assert found(process) is None
    with process.stdin:
        process.stdin.write(b"\n")
    with process.stdout:
        process.stdout.readline()
    assert found(process) == name


def test_a_named_program_is_matched_by_its_whole_name(world):
    name = "my-agent-with-a-long-name"
    (world.root / f"{name}.sh").write_text("sleep 600; true")
    ours = [
        world.spawn(world.agent_program(name), 600),
        started(world, script(world, name)),
        started(world, sys.executable, script(world, f"{name}.py")),
        world.spawn("sh", world.root / f"{name}.sh"),
    ]
    others = [
        world.spawn(world.agent_program(f"{name}-too"), 600),
        started(world, script(world, "tool"), name),
    ]
    registry.watch_also([name, name[:15]])
    assert list(map(found, ours + others)) == [name] * 4 + [None] * 2
    registry.watch_also([])
    assert not any(map(found, ours))


@pytest.mark.parametrize("entry", ["/usr/bin/x", "my agent", "", "x*", "python3", "bash", "none", 3])
def test_a_bad_program_name_is_refused(entry):
    with pytest.raises(ConfigError, match=r"agents\.programs must be a list of"):
        resolve({"agents": {"programs": [entry]}}, {})


def test_a_binary_that_hangs_delays_one_look_and_is_found_later(world, monkeypatch):
    slow, claude = world.spawn(binary(world, "cx", CODEX), 600), world.spawn(world.agent_program(), 600)
    answers, ends = threading.Event(), program_files._ends
    monkeypatch.setattr(program_files, "_ends", lambda path: answers.wait(60) and ends(path))
    assert found(claude) == "claude"
    monkeypatch.setattr(program_files, "_TIMEOUT", 60)
    began = time.monotonic()
    assert found(slow) is None and time.monotonic() - began < 30
    answers.set()
    wait_for(lambda: finding.running_program(slow.pid), "the binary to be read")
