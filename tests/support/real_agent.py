"""A real agent in a pane of a world's tmux, with a dummy key and a mock model."""

import contextlib
import json
import os
import shlex
import signal
import tempfile
import time

from fm_guardian import settings
from fm_guardian.agents.look import look
from fm_guardian.agents.occupancy import occupant
from fm_guardian.agents.submit import submit
from fm_guardian.host import proc
from fm_guardian.panes.model import Endpoint
from tests.support.mock_model import MockModel
from tests.support.world import wait_for

KEY = "fake-key-for-offline-tests"
SLOW = 90  # seconds; these programs take their time on a loaded machine


def _claude(url, home):
    state = {
        "hasCompletedOnboarding": True,
        "theme": "dark",
        "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
        "projects": {home: {"hasTrustDialogAccepted": True}},
    }
    quiet = "DISABLE_AUTOUPDATER DISABLE_TELEMETRY DISABLE_ERROR_REPORTING"
    env = dict.fromkeys([*quiet.split(), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"], "1")
    env["CLAUDE_CODE_MAX_RETRIES"] = "1"
    return env | {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}, {".claude.json": state}


def _codex(url, home):
    config = f"""
        model = "mock-model"
        model_provider = "mock"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        [model_providers.mock]
        name = "mock"
        base_url = "{url}/v1"
        env_key = "MOCK_API_KEY"
        wire_api = "responses"
        stream_max_retries = 1
        [projects."{home}"]
        trust_level = "trusted"
    """
    return {"MOCK_API_KEY": KEY}, {".codex/config.toml": config}


def _opencode(url, home):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "Mock",
        "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
        "models": {"mock-model": {"name": "Mock Model"}},
    }
    config = {
        "autoupdate": False,
        "share": "disabled",
        "model": "mock/mock-model",
        "enabled_providers": ["mock"],
        "provider": {"mock": provider},
    }
    off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    return {f"OPENCODE_DISABLE_{name}": "1" for name in off}, {".config/opencode/opencode.json": config}


def _pi(url, home):
    models = [{"id": "mock-model"}]
    provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": KEY, "models": models}
    config = {"defaultProvider": "mock", "defaultModel": "mock-model", "enableInstallTelemetry": False}
    files = {".pi/agent/models.json": {"providers": {"mock": provider}}, ".pi/agent/settings.json": config}
    return {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}, files


def _gemini(url, home):
    config = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-flash"},
        "general": {"enableAutoUpdate": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
    }
    files = {".gemini/settings.json": config, ".gemini/trustedFolders.json": {home: "TRUST_FOLDER"}}
    return {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": url}, files


def _qwen(url, home):
    config = {
        "security": {"auth": {"selectedType": "openai"}},
        "general": {"enableAutoUpdate": False},
        "privacy": {"usageStatisticsEnabled": False},
        "memory": {"enableManagedAutoMemory": False},  # its requests would take the mock's next reply
        "ui": {"enableFollowupSuggestions": False},
    }
    env = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY, "OPENAI_MODEL": "mock-model"}
    return env, {".qwen/settings.json": config}


def _cline(url, home):
    name = "openai-compatible"
    given = {"provider": name, "apiKey": KEY, "model": "mock-model", "baseUrl": f"{url}/v1"}
    provider = {"settings": given, "updatedAt": "2026-01-01T00:00:00.000Z", "tokenSource": "manual"}
    adverts = dict.fromkeys(("cline-cli-cline-pass-intro", "cline-cli-desktop-launch"), True)
    files = {
        "providers": {"version": 1, "lastUsedProvider": name, "modes": {}, "providers": {name: provider}},
        "cli-notices": {"shown": adverts},
        "global-settings": {"autoUpdateEnabled": False},
    }
    return {}, {f".cline/data/settings/{file}.json": content for file, content in files.items()}


def _copilot(url, home):
    env = {"COPILOT_OFFLINE": "true", "COPILOT_PROVIDER_BASE_URL": f"{url}/v1", "COPILOT_MODEL": "mock-model"}
    return env, {".copilot/config.json": {"trustedFolders": [home]}}


def _kilo(url, home):
    env, files = _opencode(url, home)
    (config,) = files.values()
    config["snapshot"] = False  # on a loaded machine it would ask whether to wait for one
    env = {name.replace("OPENCODE", "KILO"): value for name, value in env.items()}
    return env, {".config/kilo/kilo.json": config}


SETUPS = {"claude": _claude, "codex": _codex, "opencode": _opencode, "pi": _pi, "gemini": _gemini}
SETUPS |= {"copilot": _copilot, "cline": _cline}
SETUPS |= {"qwen": _qwen, "kilo": _kilo}


class RealAgent:
    """Started from an interactive shell, in a plain home whose session it becomes."""

    def __init__(self, world, folder, harness):
        self.world, self.folder, self.harness, self.model = world, folder, harness, MockModel()
        self.home = world.home(harness)
        world.run("git", "init", "-q", self.home)
        self.env, files = SETUPS[harness](self.model.url, str(self.home))
        self.env["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
        self.env["TMPDIR"] = tempfile.mkdtemp(dir=world.root)
        for name, content in files.items():
            self.write(name, content)

    def write(self, name, content):
        """A file under the agent's HOME."""
        path = self.world.user / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    def subscribe(self):
        """Give Claude a dummy subscription login in place of its key. Only that has usage limits."""
        login = {
            "accessToken": KEY,
            "expiresAt": int(time.time() + 86400) * 1000,
            "scopes": ["user:inference", "user:profile"],
            "subscriptionType": "max",
        }
        self.write(".claude/.credentials.json", {"claudeAiOauth": login})
        del self.env["ANTHROPIC_API_KEY"]
        return self

    def start(self, *arguments, size=(120, 36), shell=None, before=()):
        """`before` are the words ahead of the program's name."""
        variables = (f"{name}={value}" for name, value in self.env.items())
        shell = shell or ["env", *variables, "PS1=❯ ", "bash", "--norc"]
        self.pane = self.world.tmux(
            *("-u", "new-session", "-dP", "-F", "#{pane_id}", "-c", self.home),
            *("-x", size[0], "-y", size[1], shlex.join(shell)),
        )
        self.endpoint = Endpoint("tmux", self.pane)
        self.keys(shlex.join([*before, self.harness, *arguments]), "Enter")
        self.wait(lambda: occupant(self.endpoint).state == "agent", "the agent")
        self.pid = occupant(self.endpoint).pids[0]
        (self.home / "state/.lock").write_text(f"{self.pid}\n")
        self.wait_idle()
        return self

    def keys(self, *keys):
        self.world.tmux("send-keys", "-t", self.pane, *keys)

    def paste(self, text):
        self.keys("-H", *f"\x1b[200~{text}\x1b[201~".encode().hex(" ").split())

    def screen(self):
        return self.world.tmux("-u", "capture-pane", "-p", "-t", self.pane)

    def look(self):
        return look(self.endpoint, settings.load(), self.pid)

    def wait(self, condition, what, timeout=SLOW):
        try:
            return wait_for(condition, what, timeout)
        except AssertionError as error:
            error.add_note(self.screen())
            raise

    def wait_idle(self):
        self.wait(lambda: not self.look().cause, "an idle, empty composer")

    def wait_answered(self, words):
        self.wait(lambda: self.model.heard(words), f"the model to hear '{words}'")
        self.wait_idle()

    def draft(self, text):
        self.paste(text)
        self.wait(lambda: text.strip() in self.look().reading.text, "the draft")

    def deliver(self, text, how=submit):
        """As the daemon would: a frame that is half drawn only defers it."""

        def attempt():
            outcome = how(self.endpoint, text, self.pid, settings.load())
            return outcome.state != "deferred" and outcome

        outcome = self.wait(attempt, "a chance to type")
        assert outcome.state == "delivered", f"{outcome[:3]}\n{self.screen()}"

    def say(self, text):
        """One more turn. Returns every message of the conversation, as the model got it."""
        self.deliver(text)
        self.wait_answered(text)
        # Agents add context of their own, in tags.
        return [each.strip() for each in self.model.turns[-1] if not each.lstrip().startswith("<")]

    def resize(self, columns, rows):
        self.world.tmux("resize-window", "-t", self.pane, "-x", columns, "-y", rows)
        self.wait_idle()

    def kill(self):
        """Abruptly, so that its composer stays on the screen."""
        _kill(occupant(self.endpoint).pids)

    def processes(self):
        """Claude Code and Codex start servers that outlive their pane."""
        ours = []
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if proc.environ(int(name)).get("TMPDIR") == self.env["TMPDIR"]:
                    ours.append(int(name))
        return ours

    def close(self):
        _kill(self.processes())
        self.model.close()


def _kill(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
