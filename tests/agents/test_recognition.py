import os
import sys

import pytest

from fm_guardian.agents.command_lines import conversation_in
from fm_guardian.agents.finding import is_agent
from fm_guardian.agents.registry import harness_of, program_of
from fm_guardian.host.proc import Process

ID = "4f7d28b1-2ef5-46fd-90ce-87403c1364db"


def process(command, comm=None):
    argv = command.split()
    return Process(1, comm or os.path.basename(argv[0])[:15], "S", 0, 1, 0, 1, 0, "\0".join(argv).encode())


@pytest.mark.parametrize(
    ("command", "harness"),
    [
        ("/nix/store/x/bin/.claude-wrapped", "claude"),
        ("claude.exe", "claude"),
        ("/home/me/.local/share/claude/versions/2.1.220", "claude"),
        ("node /usr/lib/node_modules/@anthropic-ai/claude-code/cli.js", "claude"),
        ("codex-x86_64-unknown-linux-musl", "codex"),
        (".opencode", "opencode"),
        ("pi-signed", "pi-signed"),
        ("ngrok http 80", None),
        ("claude-monitor", None),
        ("python3 /home/me/.local/bin/claude-monitor", None),
        ("codex-linux-sandbox", None),
        ("/home/pi/bin/backup", None),
        ("python tool.py --model claude", None),
    ],
)
def test_only_an_agent_programs_whole_name_counts(command, harness):
    assert harness_of(process(command)) == harness


@pytest.mark.parametrize(
    ("command", "agent"),
    [
        ("codex -p work", True),
        ("codex -m exec", True),
        ("claude -n mcp", True),
        ("claude -- -p", True),
        ("node --no-warnings /usr/bin/codex exec", False),
        ("claude --model opus --print", False),
        ("claude agents", False),
        ("claude --permission-mode plan attach 12ab", False),
        ("codex agents", False),
        ("node /usr/bin/gemini --prompt=hello", False),
        ("node /usr/bin/cline hello", False),
        ("node /usr/bin/cline hello --tui", True),
        ("node /usr/bin/qwen hello", False),
        ("node /usr/bin/qwen -i hello", True),
        ("node /usr/bin/qwen --allowed-tools one two", True),
    ],
)
def test_a_helper_is_known_by_its_own_programs_words(command, agent):
    assert is_agent(process(command)) == agent


@pytest.mark.parametrize(
    ("command", "found"),
    [
        (f"claude --resume={ID}", ID),
        (f"codex -m big resume {ID} go", ID),
        (f"claude --resume {ID} --fork-session", ""),
        ("codex resume --last", ""),
        ("claude --resume ../../x/12345678", ""),
    ],
)
def test_the_conversation_in_a_command_line(command, found):
    assert conversation_in(process(command), program_of(command.split()[0]).command_line) == found


HIDDEN = """
import ctypes, os, time
from fm_guardian.host import proc
ready, signal = os.pipe()
if not (child := os.fork()):
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
    os.write(signal, b"x")
    time.sleep(600)
os.read(ready, 1)
assert not os.path.exists(f"/proc/{child}/stat")
try:
    print(proc.read(child))
except PermissionError:
    print("could not tell")
os.kill(child, 9)
os.wait()
print(proc.read(child))
"""


def test_a_process_that_hidepid_hides_is_not_taken_for_gone(world):
    script = 'mount -t proc -o hidepid=2 proc /proc && exec setpriv --bounding-set=-all --inh-caps=-all "$@"'
    private = ("unshare", "--user", "--map-root-user", "--mount", "--pid", "--fork", "sh", "-c", script, "sh")
    if world.run(*private, "true", code=None).returncode:
        pytest.skip("a private /proc cannot be mounted here")
    assert world.run(*private, sys.executable, "-c", HIDDEN).stdout == "could not tell\nNone\n"
