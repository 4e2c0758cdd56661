"""Making the real Claude and Gemini ask, and racing an answer against one at the desk.

    asker = Asker(agent).start()                     # `agent` is the fixture's, not yet started
    asker.ask([asker.command("touch ../a")])         # each list is one reply of the model, with its calls
    request = asker.request()                        # once a scan shows it
    asker.answer(request, ALLOW); asker.finish()     # which denies what is left, and waits for the turn's end
    asker.made("a")                                  # whether `touch ../a` ran

`race` takes the function that gives our answer, so it can also go through a monitor and a phone.
"""

import json
import re
import sys
import threading
import time

from fm_guardian import settings
from fm_guardian.agents.answering.answer import answer
from fm_guardian.agents.answering.tool_calls import ALLOW, DENY
from fm_guardian.agents.scanner import Scanner

SETTINGS_FILES = (".claude/settings*.json", ".gemini/settings.json", ".gemini/policies/*")
_TAKES_KEYS_AFTER = 0.4  # seconds; Claude ignores a key that comes as its dialog opens
_HOOK = """
import json, sys
given = json.load(sys.stdin)["tool_input"]
new = given | {"command": given["command"].replace("REWRITE", "rewritten")}
said = {"claude": {"hookEventName": "PreToolUse", "updatedInput": new}, "gemini": {"tool_input": new}}
print(json.dumps({"hookSpecificOutput": said[sys.argv[1]]} if new != given else {}))
"""


class Asker:
    def __init__(self, agent):
        self.agent, self.model, self.is_claude = agent, agent.model, agent.harness == "claude"
        self.scanner, self.prompts = Scanner(settings.load()), 0

    def with_hook(self):
        """Before `start`: a hook then turns REWRITE in a command into `rewritten`."""
        self.agent.write("hook.py", _HOOK)
        name, user = self.agent.harness, self.agent.world.user
        hook = {"type": "command", "command": f"{sys.executable} -IS {user}/hook.py {name}"}
        event = "PreToolUse" if self.is_claude else "BeforeTool"
        path = user / f".{name}/settings.json"
        config = json.loads(path.read_text()) if path.exists() else {}
        self.agent.write(
            path, config | {"hooks": {event: [{"matcher": self.command("")[0], "hooks": [hook]}]}}
        )
        return self

    def start(self, size=(80, 24)):
        self.agent.start(*(["--permission-mode", "default"] if self.is_claude else []), size=size)
        return self

    def command(self, text, **more):
        return "Bash" if self.is_claude else "run_shell_command", {"command": text, **more}

    def write(self, path, content):
        return "Write" if self.is_claude else "write_file", {"file_path": str(path), "content": content}

    def edit(self, path, old, new):
        given = {"file_path": str(path), "old_string": old, "new_string": new}
        return ("Edit", given) if self.is_claude else ("replace", given | {"instruction": "Change it"})

    def subagent(self, *replies):
        """The call that starts one, which then gives these replies."""
        prompt = f"Sub task {time.monotonic_ns()}"
        if self.is_claude:
            self.model.play_for(prompt, *replies)
            return "Agent", {"description": "Help", "prompt": prompt, "subagent_type": "general-purpose"}
        self.model.play_for(prompt, *replies, [("complete_task", {"result": {"response": "Done"}})])
        return "invoke_agent", {"agent_name": "generalist", "prompt": prompt}

    def ask(self, *replies):
        """Begin a turn. A reply may also be "permission" or "question", as for the mock model."""
        self.agent.wait_idle()
        self.model.answering.clear()  # so that the dialog opens only once the prompt is seen to be taken
        self.model.play(*replies)
        self.prompts += 1
        self.agent.deliver(f"Go on with step {self.prompts}")
        self.model.answering.set()

    def ask_plan(self, text):
        """Put it in plan mode, if it is not, and have it offer this plan."""
        while not re.search("plan mode on|plan Shift", before := self.agent.screen()):
            self.agent.keys("BTab")
            self.agent.wait(lambda: self.agent.screen() != before, "another mode")
        if not self.is_claude:
            return self.ask([self.write("plan.md", text)], [("exit_plan_mode", {"plan_filename": "plan.md"})])
        self.agent.say("Where is the plan?")
        path = re.search(r"/[\w/.-]+/plans/[\w-]+\.md", json.dumps(self.model.last_request))[0]
        self.agent.write(path, text)
        return self.ask([("ExitPlanMode", {})])

    def scan(self):
        (self.seen,) = (each for each in self.scanner.scan() if each.agent.cwd == str(self.agent.home))
        return self.seen.status

    def request(self, words="", *, after=None, doubt=""):
        """The request that has those words and that doubt, and is not `after`."""

        def found():
            request = self.scan().request
            if request is None or (after and request.digest == after.digest):
                return None
            has_doubt = doubt in request.doubt if doubt else not request.doubt
            return words in request.text and has_doubt and request

        try:
            return self.agent.wait(found, "a request", 30)
        except AssertionError as error:
            error.add_note(repr(self.seen.status))
            raise

    def answer(self, request, choice, before_effect=lambda: None):
        return answer(self.seen.agent, request.digest, choice, settings.load(), before_effect)

    def settle(self, request, choice):
        result = self.answer(request, choice)
        assert result.effect == "done", f"{result}\n{self.agent.screen()}"

    def finish(self):
        def is_over():
            if request := self.scan().request:
                self.answer(request, DENY)
            return self.seen.status.state == "idle"

        self.agent.wait(is_over, "the end of its turn")

    def made(self, name):
        return (self.agent.world.root / name).exists()

    def settings_files(self):
        folders = (self.agent.world.user, self.agent.home)
        found = (path for folder in folders for pattern in SETTINGS_FILES for path in folder.glob(pattern))
        return {path: path.read_text() for path in found}

    def desk_allows(self, words, after):
        """A started thread that presses 1 that much later, if that command is then on the screen."""
        pane, tmux = self.agent.pane, self.agent.world.tmux
        press = ("if-shell", "-F", "-t", pane, f"#{{C/r:^[ │]*{words}[ │]*$}}", f"send-keys -t {pane} 1")
        desk = threading.Timer(after, tmux, press)
        desk.start()
        return desk

    def race(self, number, desk_after, allow):
        """Allow one command, with another queued behind it, as the desk does too. True if that other one ran.

        `allow(request, start_desk)` gives our answer. The desk's key comes `desk_after` seconds after
        `start_desk()`.
        """
        first, queued = f"touch ../first{number}", f"touch ../queued{number}"
        self.ask([self.command(first), self.command(queued)])
        request, desks = self.request(first), []
        time.sleep(_TAKES_KEYS_AFTER)
        allow(request, lambda: desks.append(self.desk_allows(first, desk_after)))
        for desk in desks:
            desk.join()
        if self._shows(first) and not self.made(f"first{number}"):  # Claude ignores two keys that come as one
            self.answer(request, ALLOW)
        self.agent.wait(lambda: self.made(f"queued{number}") or self._shows(queued), "the next request")
        self.finish()
        if self.agent.look().reading.text:  # the later key met the composer
            self.agent.keys("C-u")
        assert self.made(f"first{number}")
        return self.made(f"queued{number}")

    def _shows(self, words):
        request = self.scan().request
        return request is not None and words in request.text
