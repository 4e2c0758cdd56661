"""Restoring Codex.

A person changes its mode with `/permissions`, `/model`, `/plan` or Shift-Tab. It records each change at once,
and takes the last up again when it resumes, unless a flag says otherwise. Even `--add-dir` does: it turns a
read-only conversation into one that may write.
"""

import json
import re

from fm_guardian.agents import transcripts
from fm_guardian.agents.modes import Mode, ModeRules
from fm_guardian.agents.resume import NAME, FlagFate, FlagValues, Option, Syntax, flags, option, without
from fm_guardian.agents.resuming.rules import OWN_CONVERSATION_WITHIN, ResumeRules
from fm_guardian.agents.transcripts import JsonObject, timestamp
from fm_guardian.host.files import short_hash

_READ_ONLY, _WORKSPACE, _FULL = "read-only", "workspace-write", "danger-full-access"
_CUSTOM = "custom"  # a profile of the user's, which no flag names
_READ_ALL = [{"path": {"type": "special", "value": {"kind": "root"}}, "access": "read"}]
_SETTINGS = "thread_settings_applied"
_CONFIG = ("-c", "--config")
_PERMISSION_FLAGS = (
    *("-s", "--sandbox", "-a", "--ask-for-approval", "--approve-for-me", "--full-auto", "--yolo"),
    "--dangerously-bypass-approvals-and-sandbox",
)
_PERMISSION_KEYS = "sandbox_mode|approval_policy|approvals_reviewer|default_permissions"

SYNTAX = Syntax(
    {
        **flags(
            "--strict-config --oss --approve-for-me --dangerously-bypass-approvals-and-sandbox --yolo"
            " --dangerously-bypass-hook-trust --full-auto --search --no-alt-screen --no-daemon",
            FlagValues.NONE,
        ),
        **flags(
            "--enable --disable --remote-auth-token-env -m --model --local-provider -p --profile -s --sandbox"
            " -a --ask-for-approval",
            FlagValues.ONE,
            public=NAME,
        ),
        **flags(
            "-c --config",
            FlagValues.ONE,
            public=rf'(model|model_provider|model_reasoning_\w+|{_PERMISSION_KEYS})="?[\w.:-]+"?'
            r"|[\w.]+=(true|false)",
        ),
        **flags("-C --cd --add-dir --remote", FlagValues.ONE),
        **flags("--last --all --include-non-interactive --worktree", FlagValues.NONE, FlagFate.DROP),
        **flags("-i --image", FlagValues.MANY, FlagFate.DROP),
        **flags("--cloud", FlagValues.NONE, FlagFate.REFUSE),
        **flags("--env", FlagValues.ONE, FlagFate.REFUSE),
    }
)


def _apply(options: list[Option], mode: Mode) -> list[Option]:
    sandbox, approval, *more = mode.permissions.split(", ")
    replaced, keys, given = set(_PERMISSION_FLAGS), [_PERMISSION_KEYS], []
    # Flags make up a writable workspace from the config, which may allow more than the menu's preset does.
    by_flags = sandbox == _WORKSPACE and not (mode.preset and mode.reapplied)
    if not by_flags:
        replaced.add("--add-dir")
        keys.append(r"sandbox_workspace_write[\w.]*")
    if by_flags and "auto_review" in more:
        given.append(option("--approve-for-me"))
    else:
        if by_flags or sandbox in (_READ_ONLY, _FULL):
            given.append(option("-s", sandbox))
        if approval in ("on-request", "never") or not mode.reapplied:
            given.append(option("-a", approval))
    if mode.model:
        replaced |= {"-m", "--model"}
        keys.append("model|model_reasoning_effort" if mode.reapplied else "model")
        # `-m` would also reset the effort, so it is given only where something else could set the model.
        if not mode.reapplied or any(each.name in ("-p", "--profile", "--oss") for each in options):
            given.append(option("-m", mode.model))
    if mode.folder:
        replaced |= {"-C", "--cd"}
        given.append(option("-C", mode.folder))
    stale = rf"\s*({'|'.join(keys)})\s*="
    rest = [
        each
        for each in without(options, replaced)
        if not (each.name in _CONFIG and re.match(stale, each.value))
    ]
    # Any `-c` keeps it off the shared daemon, which has another agent's environment.
    had, has = (any(each.name in (*_CONFIG, "--no-daemon") for each in part) for part in (options, rest))
    return [*rest, *given, *([option("--no-daemon")] if had and not has and mode.reapplied else [])]


def _in_transcript(path: str, started_at: float) -> Mode:
    """Its settings, of any age: a resume that changes them records that. Old versions record only turns."""
    turn = None
    for record in transcripts.newest_with(path, _SETTINGS, "turn_context"):
        if record.get("type") == "event_msg" and record["payload"].get("type") == _SETTINGS:
            return _mode_of(record["payload"]["thread_settings"], timestamp(record))._replace(reapplied=True)
        if record.get("type") == "turn_context":
            if turn:
                break
            turn = record
    mode = _mode_of(turn["payload"], timestamp(turn)) if turn else Mode()
    has_no_flag = re.search(f"{_CUSTOM}|plan", mode.permissions)  # and such a version does not reapply it
    return mode._replace(permissions=f"{mode.permissions}, of an older Codex") if has_no_flag else mode


def _mode_of(settings: JsonObject, at: float) -> Mode:
    profile, approval = settings.get("permission_profile"), settings["approval_policy"]
    preset = (settings.get("active_permission_profile") or {}).get("id", "")
    words = [
        _sandbox_of(profile, preset) if profile else settings["sandbox_policy"]["type"],
        approval if isinstance(approval, str) else _CUSTOM,
        settings.get("approvals_reviewer", "user"),
        (settings.get("collaboration_mode") or {}).get("mode", "default"),
    ]
    model = str(settings.get("model", ""))
    return Mode(
        ", ".join(re.sub(r"[^\w-]", "", word)[:30] for word in words if word not in ("user", "default")),
        model if re.fullmatch(rf"\w{NAME}", model) else "",
        at,
        grants=short_hash(json.dumps([profile, approval], sort_keys=True)),
        preset=bool(preset),
        folder=str(settings.get("cwd", "")),
    )


def _sandbox_of(profile: JsonObject, preset: str) -> str:
    if profile["type"] == "disabled":
        return _FULL
    if profile["type"] != "managed":
        return str(profile["type"])
    entries = profile["file_system"].get("entries", [])
    if entries == _READ_ALL and profile.get("network") == "restricted":
        return _READ_ONLY
    writes = any(each.get("access") == "write" for each in entries)
    return _WORKSPACE if writes and preset in ("", ":workspace") else _CUSTOM


def _first_prompt(path: str, started_at: float) -> str | None:
    records = transcripts.oldest_first(path)
    header = next(records, {}).get("payload", {})
    if "forked_from_id" in header or abs(timestamp(header) - started_at) > OWN_CONVERSATION_WITHIN:
        return None
    for item in (each["payload"] for each in records if each.get("type") == "response_item"):
        text = "".join(part.get("text", "") for part in item["content"]) if item.get("role") == "user" else ""
        if text and not text.startswith(("<", "# AGENTS.md")):  # it adds those itself
            return text
    return None


RESUME = ResumeRules(
    reopen="resume",
    syntax=SYNTAX,
    modes=ModeRules(
        (f"{_READ_ONLY}, on-request",),
        _apply,
        others=f"({_READ_ONLY}|{_WORKSPACE}|{_FULL}|{_CUSTOM})"
        f", (on-request|never|untrusted|on-failure|{_CUSTOM})(, auto_review)?(, plan)?",
        in_transcript=_in_transcript,
    ),
    first_prompt=_first_prompt,
    variable_prefixes=("OPENAI_", "CODEX_"),
    public_variables="CODEX_HOME",
)
