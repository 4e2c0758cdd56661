import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fm_guardian.panes.reasons import ComposerReason
from tests.support.screens import SAMPLES, classify

SCREENS = [each for each in SAMPLES.values() if not each.in_mode]
EMPTY = [each for each in SCREENS if each.composer == "empty"]
UNSAFE = [each for each in SCREENS if each.composer != "empty"]
RULE = "─" * 40
DIM, PLAIN = "\x1b[2m", "\x1b[0m"
SGR = re.compile(r"\x1b\[[0-9;:]*m")


def over(samples):
    return pytest.mark.parametrize("sample", samples, ids=lambda sample: sample.name)


def read(screen, harness="claude", cursor=None, **options):
    return classify((PLAIN + screen.replace(" / ", "\n") + "\n").encode(), cursor, harness, **options)


def resized(text):
    return re.sub(r"([─▄▀])\1{39,}", lambda run: run[0] + run[1] * 37, text)


def titled(text):
    rules = list(re.finditer("─{40,}", text))
    if len(rules) < 2:
        return text
    end = rules[-2].end()
    return text[: end - 8] + " fleet ─" + text[end:]


TRANSFORMS = {
    "as captured": str,
    "CRLF and a BOM": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "wider": resized,
    "a titled rule": titled,
    "other spaces": lambda text: text.replace("\xa0", "\u2007").replace(" ", "\u202f"),
    "invisible padding": lambda text: text.replace("\n", "\u200b\u2063 \ufeff\n"),
    "links": lambda text: text.replace("~/", "\x1b]8;;file:///x\x1b\\~/\x1b]8;;\x07"),
    "colon colours": lambda text: re.sub(r"([34]8);2;(\d+);(\d+);(\d+)", r"\1:2::\2:\3:\4", text),
    "a tinted theme": lambda text: re.sub(r"38;5;(248|8)m", "38;2;98;114;184m", text),
    "new hints": lambda text: re.sub(r"Ask Codex to do|Ask anything…|Type your message", "Say what", text),
}


@over(SCREENS)
def test_every_sample_reads_as_labelled_however_it_is_drawn(sample):
    for name, transform in TRANSFORMS.items():
        for cursor in (sample.cursor, None):
            reading = classify(transform(sample.data.decode()).encode(), cursor, sample.foreground)
            assert reading.verdict == sample.composer, (name, cursor, reading)
            assert sample.composer == "unknown" or reading.busy == sample.busy, (name, cursor, reading)
            assert isinstance(reading.reason, ComposerReason)


@over(UNSAFE)
def test_no_unsafe_screen_is_empty_whatever_is_known_of_it(sample):
    for data in (sample.data, SGR.sub("", sample.data.decode()).encode()):
        for cursor in (sample.cursor, None):
            for harness in (sample.harness, ""):
                assert classify(data, cursor, harness).verdict != "empty", (cursor, harness)


DRAFTS = [each for each in UNSAFE if each.typed and each.typed.strip().startswith(("hold", "マ"))]


@over([each for each in DRAFTS if "scrolled" not in each.state])
def test_the_draft_is_read_back(sample):
    assert classify(sample.data, sample.cursor, sample.foreground).text.split() == sample.typed.split()


VISIBLE = st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1, max_size=12) | st.sampled_from(
    [*"❯›>$!│┃─▀▄*·⠿", "─" * 12, "Build · x", "Ask anything…x", "[Pasted text #1]"]
)
INKS = ["", "\x1b[38;2;0;0;0m", "\x1b[38;2;26;26;26m", "\x1b[38;5;240m", "\x1b[38;5;231m", "\x1b[1m"]


@over(EMPTY)
@settings(max_examples=25)
@given(text=VISIBLE, ink=st.sampled_from(INKS), keep_hint=st.booleans(), cursor=st.booleans())
def test_visible_text_in_an_empty_composer_is_never_empty(sample, text, ink, keep_hint, cursor):
    rows = sample.data.decode().split("\n")
    row = rows[sample.cursor_y]
    head = re.match(rf"(?:(?:{SGR.pattern})*[^\x1b]){{0,{sample.cursor_x}}}", row)[0]
    rows[sample.cursor_y] = f"{head}{PLAIN}{ink}{text}{PLAIN}" + row[len(head) :] * keep_hint
    reading = classify("\n".join(rows).encode(), sample.cursor if cursor else None, sample.foreground)
    assert reading.verdict != "empty"


@over(EMPTY)
@pytest.mark.parametrize("prompt", ["❯ ", "$ ", "me@host:~$ ", "host% ", "➜  ~ ", "[me@host ~]# ls"])
def test_a_prompt_under_a_dead_agent_is_not_its_composer(sample, prompt):
    data = sample.data.rstrip(b"\n") + f"\n{PLAIN}{prompt}\n".encode()
    for cursor in ((len(prompt), data.count(b"\n") - 1), None):
        assert classify(data, cursor, sample.harness).verdict == "unknown"


@pytest.mark.parametrize(
    ("harness", "screen", "verdict"),
    [
        ("claude", "❯\xa0\r", "empty"),
        ("claude", "❯\xa0fix it", "pending"),
        ("claude", "❯ >", "pending"),
        ("claude", "❯ / second line", "pending"),
        ("claude", "❯ /  /   third line", "unknown"),
        ("", "❯ ", "unknown"),
        ("none", f"{RULE} / ❯ / {RULE}", "unknown"),
        ("claude", "$", "unknown"),
        ("claude", f"{RULE} / ❯ {DIM}run the tests{PLAIN} / {RULE}", "empty"),
        ("claude", f'{RULE} / ❯ \x1b[7mT{PLAIN}{DIM}ry "fix lint"{PLAIN} / {RULE}', "empty"),
        ("claude", f"{RULE} / ❯ {DIM}[Pasted text #1]{PLAIN} / {RULE}", "pending"),
        ("claude", f"{RULE} / ❯ \x1b[38;2;2;2;2mx{PLAIN} / {RULE}", "pending"),
        ("claude", f"{RULE} / ❯ / {RULE} / → main 45% /   ⏸ plan", "empty"),
        ("claude", f"{RULE} / ❯ /   {RULE[2:]} /   ❯ / {RULE}", "pending"),
        ("claude", f"{RULE} / ❯ / {RULE} /  ❯ 1. Stop and wait /    2. Upgrade", "unknown"),
        ("claude", f"{RULE} /  ❯ 1. Stop and wait /    2. Upgrade /  Enter to confirm", "unknown"),
        ("claude", "╭─────╮ / │ >   │ / ╰─────╯", "empty"),
        ("claude", "╭─────╮ / │ >   │ / │ x   │ / ╰─────╯", "pending"),
        ("claude", "╭─────╮ / │ >   │", "unknown"),
        ("claude", "╭─────╮ / │ >          │ / ╰─────╯", "unknown"),
        ("kimi", "+-----+ / | >   | / +-----+", "empty"),
        ("grok", "╭────────╮ / │ ❯      │ / ╰─ Grok ─╯", "empty"),
        ("agy", f"{RULE} / > / {RULE}", "empty"),
        ("muse", "\x1b[38;2;90;160;255m⟩", "empty"),
        ("devin", "❭", "empty"),
        ("cursor", f"  → \x1b[7mP{PLAIN}{DIM}lan, search, build anything", "empty"),
        ("cursor", "→ Add a follow-up", "pending"),
        ("codex", f"› {DIM}Ask Codex to do anything{PLAIN} \x1b[38;5;60m⠁⠂", "empty"),
        ("codex", "› ⠁⠂", "pending"),
        ("codex", f"{RULE} / › old / {RULE} /  / › {DIM}Use /skills", "empty"),
        ("opencode", "┃ / ┃ \x1b[90mAsk anything...\x1b[39m / ┃ / ┃ Build · GPT", "empty"),
        ("opencode", "┃ / ┃ x ┃ / ┃ / ┃ / ┃ Build · GPT", "pending"),
        ("opencode", "┃ / ┃ / ┃ / ┃ Build · A long / ┃ name / ╹▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀", "empty"),
        ("opencode", f"      Commands{' ' * 30}esc / ┃ / ┃ / ┃ Build · GPT", "unknown"),
        ("pi", f"{RULE} /  / {RULE} / $0.000 (sub)", "empty"),
        ("pi", f"{RULE} / x / {RULE[:12]} /  / {RULE}", "pending"),
        ("claude", f"{RULE} /  / {RULE}", "unknown"),
        ("claude", f"{RULE} / ❯ /  / {RULE}", "empty"),
        ("claude", f"{RULE} / ❯ / ─── ↓ 2 more {RULE[13:]}", "pending"),
    ],
)
def test_each_shape_gets_its_verdict(harness, screen, verdict):
    assert read(screen, harness).verdict == verdict


def test_dim_text_behind_the_cursor_was_typed():
    screen = f"{RULE} / ❯ {DIM}hold on{PLAIN} / {RULE}"
    assert [read(screen, cursor=(x, 1)).verdict for x in (2, 9)] == ["empty", "pending"]


@pytest.mark.parametrize(
    ("harness", "screen", "busy"),
    [
        ("claude", f"✻ Pondering… (12s · 1k tokens) / {RULE} / ❯ / {RULE}", True),
        ("claude", f"✢ Pondering… / {RULE} / ❯ / {RULE}", True),
        ("claude", f"● It says: /   ✻ Pondering… (12s) /   esc to interrupt / {RULE} / ❯ / {RULE}", False),
        ("codex", f"{RULE} / › / {RULE} /   model · Why does it say esc to interrupt, again", False),
        ("codex", f"{RULE} / › go / {RULE} /   Waiting for startup  · esc cancel", True),
        ("grok", "│ ❯ │ / Ctrl+c:cancel", True),
        ("kimi", "🌑 · thinking", True),
        ("pi", "esc to interrupt", False),
        ("a-new-agent", "esc to interrupt", True),
    ],
)
def test_busy_is_read_from_the_live_rows(harness, screen, busy):
    assert read(screen, harness).busy == busy


def test_settings_add_a_hint_and_replace_the_busy_pattern():
    screen = f"{RULE} / ❯ \x1b[90mYour orders{PLAIN} / {RULE} /   esc to interrupt"
    assert read(screen)[:3] == ("pending", "text", True)
    assert read(screen, placeholder_re="your orders", busy_re="toiling")[:3] == ("empty", "hint", False)
    assert read(screen, busy_re="ORDERS").busy


def test_the_deciding_row_is_given_raw_and_without_ghosts():
    row = f"  on\xa0it{DIM} later{PLAIN}"
    reading = read(f"{RULE} / ❯ / {row} / {RULE}")
    assert (reading.reader, reading.row, reading.rows_evaluated) == ("ruled", 2, 2)
    assert (reading.raw, reading.content) == (row.encode(), "on it")


@pytest.mark.parametrize(
    ("junk", "reason"),
    [
        (b"\xff", "invalid-utf8"),
        (b"\x1b[2J", "stray-escape"),
        (b"\x1b]8;;never closed", "stray-escape"),
        (b"\x1b[" + b"9" * 5000 + b"m", "stray-escape"),
        (b"\0", "stray-escape"),
        (b"x" * 3000, "too-large"),
        ((b"x" * 1000 + b"\n") * 300, "too-large"),
        (b"\n" * 2000, "too-large"),
        (b"\x1b[0m" * 300_000, "too-large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_unknown(junk, reason):
    assert classify(junk + SAMPLES["claude-idle_fresh"].data, None, "claude")[:2] == ("unknown", reason)


PIECES = [*"\n\n\n ❯›>!│┃+|x·", RULE, "╭───╮", "╰───╯", "╹▀▀", "Build · ", DIM, "\x1b[38m", "\x1b[38;2;1m"]


@settings(max_examples=400)
@given(
    pieces=st.lists(st.sampled_from(PIECES), max_size=25),
    cursor=st.none() | st.tuples(st.integers(0, 50), st.integers(0, 9)),
    harness=st.sampled_from(["", "claude", "codex", "opencode", "pi", "cursor"]),
)
def test_any_jumble_gets_a_named_reason(pieces, cursor, harness):
    assert isinstance(classify("".join(pieces).encode(), cursor, harness).reason, ComposerReason)


GREY, BAND = "\x1b[38;2;90;90;90m", "\x1b[48;2;40;40;40m"


@pytest.mark.parametrize(
    ("row", "verdict"),
    [
        (f"›{GREY}⠁\x1b[39m{DIM}Ask Codex to do anything\x1b[22m  {GREY}⠂ ⢀", "empty"),
        (f"› {GREY}⠁⠂\x1b[39m{DIM}k Codex to do anything\x1b[22m", "empty"),
        (f"›   {GREY}⠁    ⠂", "empty"),
        (f"› hold it {GREY}⠁", "pending"),
        ("› ⠁⠂", "pending"),
    ],
)
def test_codexs_animation_is_no_draft_and_hides_none(row, verdict):
    dots = f"{PLAIN}{BAND}{GREY}⠈     ⠂        ⠄{PLAIN}"
    screen = f"{dots} / {BAND}{row}{PLAIN} / {dots} /   model · ~/work"
    assert {read(screen, "codex", cursor).verdict for cursor in ((2, 1), None)} == {verdict}


def test_a_reply_that_looks_like_the_still_spinner_is_not_busy_once_its_turn_has_ended():
    assert read(f"● Checking… / {RULE} / ❯ / {RULE}").busy
    assert not read(f"● Checking… /  / ✻ Worked for 2s / {RULE} / ❯ / {RULE}").busy
