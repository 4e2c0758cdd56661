"""Splitting a command line: what is given again, what is masked, and what an unknown flag takes."""

import shlex

import pytest

from fm_guardian.agents import resume
from fm_guardian.agents.registry import PROGRAMS
from fm_guardian.agents.resume import FlagValues, UnclearLaunchError

# One of each layout, as commander, clap and yargs print them.
COMMANDER = """Options:
  --anchor <depth>          How deep. Unlike
                            --drift it takes a value
  -k, --keel                No value
  --lines, --ropes <name...>
      Many
  --sail [name]             Perhaps a value
"""
CLAP = """Options:
      --anchor <DEPTH>
          How deep
  -k, --keel
          No value
      --ropes <NAME>...
          Many
"""
YARGS = """Options:
      --anchor  How deep
                                    [string]
  -k, --keel    No value  [boolean] [default: false]
      --ropes   Many         [array]
"""


def options(harness, given):
    return resume.kept(resume.parse(shlex.split(given), PROGRAMS[harness].resume.syntax))


def texts(found):
    return [word.text for word in resume.words_of(found)]


@pytest.mark.parametrize(
    ("harness", "given", "kept"),
    [
        ("claude", "'fix it' --model opus", "--model opus"),
        ("claude", "--dangerously-skip-permissions 'fix it'", "--dangerously-skip-permissions"),
        ("claude", "--disallowedTools Bash Edit --verbose go", "--disallowedTools Bash Edit --verbose"),
        ("claude", "--disallowedTools=Bash go", "--disallowedTools=Bash"),
        ("claude", "--add-dir a -- --verbose", "--add-dir a"),
        ("claude", "--tools '' -n -odd", "--tools '' -n -odd"),
        ("claude", "--session-id 1 -c --fork-session -r 2 go --effort high", "--effort high"),
        ("claude", "-r --verbose", "--verbose"),
        ("claude", "--worktree fix go --tmux=classic", ""),
        ("claude", "-cw --verbose", "--verbose"),
        ("claude", "--advisor opus go --rc", "--advisor opus --rc"),
        ("claude", "go --new-flag=x --newer", "--new-flag=x --newer"),
        ("codex", "-m big resume --last go", "-m big"),
        ("codex", "-mbig -s=read-only -Csub go", "-m big -s read-only -C sub"),
        ("codex", "fork 1234 -s read-only -i a.png b.png -a never", "-s read-only -a never"),
        ("gemini", "-i go -m pro --yolo", "-m pro --yolo"),
        ("gemini", "--yolo false go -s true", "--yolo false -s true"),
        ("gemini", "--no-sandbox go --approvalMode plan go -dy", "--no-sandbox --approvalMode plan -d -y"),
        ("gemini", "--allowed-tools ls go", "--allowed-tools ls"),
        ("opencode", "-s ses_1 --prompt go --agent plan", "--agent plan"),
        ("opencode", "--auto false ../shop", "--auto false ../shop"),
        ("opencode", "attach http://box:4096 --session ses_1 --fork", "attach http://box:4096"),
    ],
)
def test_flags_are_kept_and_prompts_are_dropped(harness, given, kept):
    assert texts(options(harness, given)) == shlex.split(kept)


@pytest.mark.parametrize(
    ("harness", "given", "reason"),
    [
        ("claude", "'- s3cret list item'", "may be a flag or a prompt"),
        ("claude", "'--s3cret words'", "may be a flag or a prompt"),
        ("codex", "-ztoken=s3cret", "may be a flag or a prompt"),
        ("claude", "--cloud s3cret", "--cloud, which cannot be repeated"),
        ("claude", "--model", "no value for --model"),
    ],
)
def test_a_command_line_that_cannot_be_split_is_refused_without_quoting_it(harness, given, reason):
    with pytest.raises(UnclearLaunchError, match=reason) as refusal:
        options(harness, given)
    assert "s3cret" not in str(refusal.value)


SECRETS = [
    'Bash(curl -H "Authorization: Bearer abc123" *)',
    "Bash(mysql -pabc123 *)",
    "Bash(echo abc123)",
    "https://me:abc123@example.invalid",
    "https://example.invalid/abc123",
    "token=abc123",
    '{"key": "abc123"}',
]


@pytest.mark.parametrize("harness", [name for name, each in PROGRAMS.items() if each.resume])
def test_no_flags_free_text_is_public_in_either_spelling(harness):
    syntax = PROGRAMS[harness].resume.syntax
    for flag in (*syntax.value_flags, "--new-flag"):
        for secret in SECRETS:
            for given in ([flag, secret], [f"{flag}={secret}"], [secret]):
                words = resume.words_of(resume.parse(given, syntax))
                assert "abc123" not in str([word.masked for word in words]), given


@pytest.mark.parametrize(
    ("harness", "given"),
    [
        ("claude", "--settings a.json --model 'opus[1m]' --disallowedTools Edit,Write 'Bash(git push:*)'"),
        ("claude", "--allowedTools 'Bash(ls *) Read' mcp__github__* --max-turns 5"),
        ("codex", "-c 'model_reasoning_effort=\"high\"' -c features.x=true"),
        ("opencode", "attach http://127.0.0.1:4096"),
    ],
)
def test_ordinary_values_are_stored_and_so_outlast_a_reboot(harness, given):
    assert [word.text for word in resume.words_of(options(harness, given)) if word.private] == []


@pytest.mark.parametrize(
    ("given", "prompt", "kept"),
    [
        ("--new one two", "", "--new one two"),
        ("--new value", "typed later", "--new value"),
        ("--new 'fix  it'", "fix it", "--new"),
        ("--new value 'fix it'", "fix it", "--new value"),
        ("--new fix it", "fix it", "--new"),
        ("--new value fix quickly", "fix", "--new value"),
        ("--new 'fix it'", "Implement the following plan", None),
        ("--new @notes.md", "the text of that file", None),
        ("--new fix", "[Image] fix", None),
        ("--new value", None, None),
    ],
)
def test_the_first_prompt_tells_a_prompt_from_a_value(given, prompt, kept):
    (unknown,) = options("gemini", given)
    found = resume.settled(unknown, prompt, lambda: "")
    assert unknown.is_uncertain and (found and " ".join(texts([found]))) == kept


@pytest.mark.parametrize("text", [COMMANDER, CLAP, YARGS], ids=["commander", "clap", "yargs"])
def test_help_gives_a_flags_arity(text):
    def settled(given):
        found = resume.settled(*options("codex", given), None, lambda: text)
        return found and " ".join(texts([found]))

    given = ("--anchor 5 go", "--keel go", "-k go", "--drift go", "--ropes a b")
    many = None if text is YARGS else "--ropes a b"  # an array of yargs may take one word at a time
    assert list(map(settled, given)) == ["--anchor 5", "--keel", "-k", None, many]
    assert dict(resume.flags_in_help(COMMANDER))["--sail"] is FlagValues.OPTIONAL
