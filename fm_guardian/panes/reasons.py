"""The composer classifier's verdicts, and its reasons for them."""

from enum import StrEnum


class ComposerVerdict(StrEnum):
    EMPTY = "empty"
    PENDING = "pending"
    UNKNOWN = "unknown"


class ComposerReason(StrEnum):
    explanation: str

    def __new__(cls, value: str, explanation: str = "") -> "ComposerReason":
        member = str.__new__(cls, value)
        member._value_, member.explanation = value, explanation
        return member

    BLANK = "blank", "the composer holds nothing"
    HINT = "hint", "the composer holds only the agent's own hint"
    TEXT = "text", "the composer holds text"
    SCROLLED = "scrolled", "the composer shows only blank lines of a draft, whose text may be out of sight"
    NO_AGENT = "no-agent", "no agent is in the foreground"
    NO_COMPOSER = "no-composer", "no composer was found on the screen"
    MENU = "menu", "a menu or a question is open"
    OTHER_CONVERSATION = (
        "other-conversation",
        "the composer belongs to a side chat, a subagent or a new session",
    )
    SHELL_MODE = "shell-mode", "the composer would run its text as a shell command"
    SHELL_PROMPT = "shell-prompt", "a shell or a pager has written under the composer"
    NOT_AT_THE_FOOT = "not-at-the-foot", "more than a footer lies under the composer"
    BROKEN_FRAME = "broken-frame", "the composer's frame does not add up"
    CURSOR_ELSEWHERE = "cursor-elsewhere", "the cursor is outside the composer"
    BARE_PROMPT = "bare-prompt", "this prompt alone does not prove an empty composer"
    UNSTYLED = "unstyled", "without colours, a hint cannot be told from the same words typed"
    TOO_LARGE = (
        "too-large",
        "the screen is past the limit of 1 MiB, 1000 rows, 2000 columns or 200,000 characters",
    )
    INVALID_UTF8 = "invalid-utf8", "the screen is not valid UTF-8"
    STRAY_ESCAPE = "stray-escape", "the screen holds a control sequence that no capture has"
    NO_CAPTURE = "no-capture", "the screen could not be read"
    COPY_MODE = "copy-mode", "the pane is in copy mode, or another tmux mode"
    INPUT_OFF = "input-off", "the pane's input is turned off"
    SYNCHRONIZED = "synchronized", "synchronize-panes is on, so keys would reach other panes too"
    BLOCKED = "blocked", "herdr says that the agent waits for an answer"
