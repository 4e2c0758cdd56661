"""`Asker` for the real Codex and OpenCode. A request's text ends in `$ COMMAND`."""

import json
import threading
import time

from tests.live.asking import Asker
from tests.support import person

_DESK_IS_QUIET_AFTER = 2.1  # seconds; no key of ours is sent so soon after a person's


class CodexAsker(Asker):
    def start(self, *arguments, size=(80, 24)):
        """`--no-daemon` has it answered by keys."""
        self.agent.start(*arguments, size=size)
        self.agent.say("hello")  # until its first turn it has no transcript, and ignores Shift-Tab
        self.by_keys, self.desk, self.desk_typed_at = bool(arguments), None, 0
        return self

    def command(self, text, **more):
        return "exec_command", {"cmd": text, "sandbox_permissions": "require_escalated", **more}

    def patch(self, *lines):
        patch = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
        return "exec_command", {"cmd": f"apply_patch <<'END'\n{patch}\nEND"}

    def with_own_model(self):
        """Before `start`: the name of one of Codex's own models, which call tools only from a `script`."""
        path = self.agent.world.user / ".codex/config.toml"
        self.agent.write(path, path.read_text().replace("mock-model", "gpt-6.2-sol"))
        return self

    def script(self, *calls):
        return "exec", "".join(f"text(await tools.{tool}({json.dumps(given)}));\n" for tool, given in calls)

    def subagent(self, *replies):
        prompt = f"Sub task {time.monotonic_ns()}"
        self.model.play_for(prompt, *replies)
        return "multi_agent_v1.spawn_agent", {"message": prompt}

    def enter_plan_mode(self):
        """Only there does it ask questions."""
        self.agent.wait_idle()
        if "Plan mode (" not in self.agent.screen():
            self.agent.keys("BTab")
            self.agent.wait(lambda: "Plan mode (" in self.agent.screen(), "Plan mode")

    def ask_plan(self, text):
        self.enter_plan_mode()
        usual, self.model.reply = self.model.reply, f"<proposed_plan>\n{text}</proposed_plan>"
        self.ask()
        self.agent.wait(lambda: "Implement this plan?" in self.agent.screen(), "the plan")
        self.model.reply = usual

    def settings_files(self):
        folder = self.agent.world.user / ".codex"
        return {path: path.read_text() for path in [folder / "config.toml", *folder.glob("rules/*")]}

    def desk_allows(self, words, after):
        """A started thread that allows that request that much later, from an attached terminal, if it shows.

        It presses `p`, which also saves a rule. So the rules tell which requests the desk allowed.
        """

        def press():
            if f"  $ {words}\n" in self.agent.screen():
                self.desk.stdin.write(b"p")
                self.desk_typed_at = time.monotonic()

        desk = threading.Timer(after, press)
        desk.start()
        return desk

    def desk_allowed(self, name):
        return any(f'"../{name}"' in text for text in self.settings_files().values())

    def race(self, number, desk_after, allow):
        """As `Asker.race`. True if the queued command ran, and not by the desk's own late key."""
        if self.desk is None:
            self.desk, self.desk_typed_at = person.attach(self.agent.world, self.agent.pane), time.monotonic()
        names = [f"left{number}", f"right{number}"]
        self.ask([self.command(f"touch ../{name}") for name in names])
        request = self.request(f"{number}")
        first, queued = sorted(names, key=lambda name: name not in request.text)  # it asks in any order
        if self.by_keys:
            time.sleep(max(0, self.desk_typed_at + _DESK_IS_QUIET_AFTER - time.monotonic()))
        desks = []
        allow(request, lambda: desks.append(self.desk_allows(f"touch ../{first}", desk_after)))
        for desk in desks:
            desk.join()
        self.agent.wait(lambda: self.made(first), "the first command")
        self.agent.wait(lambda: self.made(queued) or self._shows(queued), "the next request")
        self.finish()
        return self.made(queued) and not self.desk_allowed(queued)


class OpenCodeAsker(Asker):
    def start(self, size=(80, 24)):
        """It is set to ask about everything that it can change or fetch."""
        path = self.agent.world.user / ".config/opencode/opencode.json"
        asked = dict.fromkeys(("bash", "edit", "webfetch"), "ask")
        self.agent.write(path, json.loads(path.read_text()) | {"permission": asked})
        self.agent.start(size=size)
        return self

    def command(self, text, **more):
        return "bash", {"command": text, "description": "Do it", **more}

    def write(self, path, content):
        return "write", {"filePath": str(path), "content": content}

    def edit(self, path, old, new):
        return "edit", {"filePath": str(path), "oldString": old, "newString": new}

    def subagent(self, *replies):
        prompt = f"Sub task {time.monotonic_ns()}"
        self.model.play_for(prompt, *replies)
        return "task", {"description": "Help", "prompt": prompt, "subagent_type": "general"}

    def settings_files(self):
        path = self.agent.world.user / ".config/opencode/opencode.json"
        return {path: path.read_text()}


ASKERS = {"claude": Asker, "codex": CodexAsker, "gemini": Asker, "opencode": OpenCodeAsker}
