"""What an agent program's command line says: whether it is a helper, and which conversation it opens."""

import itertools
import re

from fm_guardian.agents.program import CommandLine
from fm_guardian.host.proc import Process

CONVERSATION_ID = re.compile(r"[0-9A-Za-z][\w-]{7,79}")
INTERPRETER = re.compile(r"(node|nodejs|python|bun|deno)([-\d][-.\d]*t?)?(\.exe)?")
SHELL = re.compile(r"(ba|da|z)?sh")
# An interpreter's own options: those that take a value, and those after which no script comes.
_TAKES_VALUE = ("-r", "--require", "--import", "--loader", "--preload", "--env-file", "-W", "-X", "--config")
_NO_SCRIPT = ("-c", "-e", "--eval", "-p", "--print", "--check")


def is_helper(process: Process, rules: CommandLine) -> bool:
    """Whether it is a daemon, a server or a run without a composer."""
    return _has(process, rules, rules.helper_flags, rules.helper_commands) or is_run(process, rules)


def is_run(process: Process, rules: CommandLine) -> bool:
    """Whether it is a headless run."""
    is_other = _has(process, rules, rules.helper_flags, rules.helper_commands)
    takes_prompt = rules.prompt_runs and not _has(process, rules, rules.composer_flags, ())
    words = _arguments(process) if takes_prompt else []
    # A single word after another may be one more value of a flag.
    has_prompt = any(
        not word.startswith("-") and before not in rules.value_flags and (not before or " " in word)
        for before, word in zip(["", *words], words, strict=False)
    )
    return not is_other and (has_prompt or _has(process, rules, rules.run_flags, rules.run_commands))


def _has(process: Process, rules: CommandLine, flags: tuple[str, ...], commands: tuple[str, ...]) -> bool:
    words = _arguments(process)
    if any(word.partition("=")[0] in flags for word in words):
        return True
    for before, word in zip(["", *words], words, strict=False):
        if not word.startswith("-") and before not in rules.value_flags:
            return word in commands
    return False


def is_shared_daemon(process: Process, rules: CommandLine) -> bool:
    """Whether it runs the turns and commands of many agents, and outlives each of them."""
    return is_helper(process, rules) and rules.daemon_command in _arguments(process)


def conversation_in(process: Process, rules: CommandLine) -> str:
    words = [part for word in _arguments(process) for part in _split_option(word, rules)]
    if any(word in rules.fork_flags for word in words):
        return ""
    for word, value in itertools.pairwise(words):
        if word in rules.resume_words and CONVERSATION_ID.fullmatch(value) and re.search(r"\d", value):
            return value
    return ""


def folder_in(process: Process, rules: CommandLine) -> str:
    """The folder that it was told to work in, which may be relative. Empty if none."""
    words = [part for word in _arguments(process) for part in _split_option(word, rules)]
    return next((value for word, value in itertools.pairwise(words) if word in rules.folder_flags), "")


def is_interpreted(process: Process) -> bool:
    name = process.argv[0].rpartition("/")[2]
    return bool(INTERPRETER.fullmatch(name) or SHELL.fullmatch(name))


def script_at(argv: list[str]) -> int:
    """Where an interpreter's script or module is in its command line. Past the end if it has none."""
    name = argv[0].rpartition("/")[2]
    for at, (before, word) in enumerate(itertools.pairwise(argv), 1):
        if re.fullmatch(r"-[a-z]*[cn][a-z]*", word) if SHELL.fullmatch(name) else word in _NO_SCRIPT:
            break
        is_subcommand = word == "run" and name.startswith(("bun", "deno"))
        if not word.startswith("-") and before not in _TAKES_VALUE and not is_subcommand:
            return at
    return len(argv)


def _split_option(word: str, rules: CommandLine) -> list[str]:
    if word[:2] in rules.value_flags and word[2:]:
        return [word[:2], word[2:].removeprefix("=")]
    return word.split("=", 1) if word.startswith("--") else [word]


def _arguments(process: Process) -> list[str]:
    """Without the program, an interpreter's own options and script, and whatever follows `--`."""
    argv = process.argv
    words = argv[script_at(argv) + 1 if is_interpreted(process) else 1 :]
    return words[: words.index("--")] if "--" in words else words
