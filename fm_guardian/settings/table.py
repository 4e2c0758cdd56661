"""Every setting, with its key, variables, default and help. `docs/settings.md` is made from this."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

from fm_guardian.settings.parsers import (
    count,
    duration,
    flag,
    globs,
    hours,
    message,
    one_of,
    path,
    path_list,
    paths,
    pattern,
    period,
    period_or_off,
    program,
    program_names,
    short_duration,
    text,
    texts,
    time_of_day,
)


class Setting(NamedTuple):
    key: str  # in the file; empty for a setting that only the environment gives
    variables: str  # separated by spaces; the first one set wins
    parse: Callable[[object], object]
    default: object  # as it would be written in the file
    help: str
    secret: bool = False


# fmt: off
class Settings(NamedTuple):
    """Durations are seconds. An empty string means not set."""

    homes: Annotated[tuple[str, ...], Setting(
        "homes", "", paths, [], "Main homes. Their secondmates are discovered.")]
    named_homes: Annotated[tuple[str, ...], Setting(
        "", "FM_GUARDIAN_HOMES", path_list, "", "Homes for a pass, separated by colons or newlines.")]
    main_home: Annotated[str, Setting(
        "", "FM_GUARDIAN_MAIN_HOME", path, "", "The main home for a pass.")]
    home: Annotated[str, Setting(
        "", "FM_HOME", path, "", "The home for a pass, or for a command about one home.")]

    interval: Annotated[float, Setting(
        "guardian.interval", "FM_GUARDIAN_INTERVAL", period, "30s",
        "Time between passes. Run `install` after changing it.")]
    grace: Annotated[float, Setting(
        "guardian.grace", "FM_GUARDIAN_GRACE FM_GUARD_GRACE", period, "5m",
        "How old a beacon may be, and how long a relaunched agent has to start.")]
    confirm: Annotated[float, Setting(
        "guardian.confirm", "FM_GUARDIAN_CONFIRM_SECS", duration, "1m",
        "How long an ended session must stay away before its home is dead.")]
    wedge_after: Annotated[float, Setting(
        "guardian.wedge_after", "FM_GUARDIAN_WEDGE_ESCALATE_SECS", duration, "30m",
        "How long a live session may stay lapsed, or leave wakes waiting, before an alarm.")]
    relaunch_interval: Annotated[float, Setting(
        "guardian.relaunch_interval", "FM_GUARDIAN_RELAUNCH_MIN_INTERVAL", duration, "15m",
        "The wait before a second relaunch. It doubles with each further one.")]
    relaunch_idle: Annotated[bool, Setting(
        "guardian.relaunch_idle", "FM_GUARDIAN_RELAUNCH_IDLE", flag, False,
        "Relaunch a dead secondmate even when it has no work.")]
    relaunch_cmd: Annotated[str, Setting(
        "guardian.relaunch_cmd", "FM_GUARDIAN_RELAUNCH_CMD", program, "",
        "A program that starts a secondmate, given its home, its id and the main home.", secret=True)]
    restore_main: Annotated[bool, Setting(
        "guardian.restore_main", "", flag, False,
        "Restore a main home's crashed session, which `agents.restore` leaves alone.")]
    arm_launcher: Annotated[str, Setting(
        "guardian.arm_launcher", "FM_GUARDIAN_ARM_LAUNCHER", program, "",
        "A program that starts a watcher in place of systemd, given a unit name, the home and an arm script.",
        secret=True)]
    main_model: Annotated[str, Setting(
        "guardian.main_model", "FM_GUARDIAN_MAIN_MODEL", one_of("autoarm", "extension", "persistent"),
        "autoarm", "The supervision model of a checkout whose harness is not known.")]
    dry_run: Annotated[bool, Setting(
        "guardian.dry_run", "FM_GUARDIAN_DRY_RUN", flag, False, "Make every pass a `--list`.")]
    state_dir: Annotated[str, Setting(
        "guardian.state_dir", "FM_GUARDIAN_STATE_DIR", path, "$XDG_STATE_HOME/fm-guardian",
        "The folder of the database.")]
    log: Annotated[str, Setting(
        "guardian.log", "FM_GUARDIAN_LOG", path, "$XDG_STATE_HOME/fm-liveness-guardian.log",
        "The event log.")]
    textfile: Annotated[str, Setting(
        "guardian.textfile", "FM_GUARDIAN_TEXTFILE", path, "",
        "A `.prom` file that each pass writes for node_exporter.")]

    watch: Annotated[str, Setting(
        "agents.watch", "", one_of("homes", "all"), "homes",
        "Which agents the monitor watches: the sessions and workers of your `homes`, or `all`.")]
    ignore: Annotated[tuple[str, ...], Setting(
        "agents.ignore", "", globs, [], "Agents to leave alone: globs, against an agent's name or folder.")]
    programs: Annotated[tuple[str, ...], Setting(
        "agents.programs", "", program_names, [],
        "More programs to watch as agents, each by the whole name of its binary or script.")]
    ask_after: Annotated[float, Setting(
        "agents.ask_after", "", duration, "1m",
        "How long an agent may wait at a prompt, or after an error that a retry can help, before an alarm.")]
    notify_idle: Annotated[bool, Setting(
        "agents.notify_idle", "", flag, False, "Send a quiet message for each finished turn, however short.")]
    restore: Annotated[bool, Setting(
        "agents.restore", "", flag, False, "Start a crashed agent again, in its own conversation.")]
    auto_continue: Annotated[bool, Setting(
        "agents.auto_continue", "", flag, False,
        "Continue an agent after a limit's reset, a passing error, or a restore that cut its turn.")]
    continue_text: Annotated[str, Setting(
        "agents.continue_text", "", message, "continue", "What is typed to continue an agent.")]
    continue_after: Annotated[float, Setting(
        "agents.continue_after", "", period, "30s",
        "The wait before the first continuation after an error. It doubles with each try.")]
    deny_after: Annotated[float, Setting(
        "agents.deny_after", "", period_or_off, "",
        "Deny a permission prompt that nobody answers in this time, such as `20m`, and tell the agent why.")]

    channels: Annotated[tuple[str, ...], Setting(
        "alarms.channels", "", texts, [],
        "Where alarms go: `desktop`, `herdr`, `command:CMD` or Apprise URLs. With none, the desktop.",
        secret=True)]
    remind_after: Annotated[float, Setting(
        "alarms.remind_after", "FM_GUARDIAN_ESCALATE_MIN_INTERVAL", duration, "30m",
        "The wait before the first reminder. It doubles, up to 8 h.")]
    group_wait: Annotated[float, Setting(
        "alarms.group_wait", "", short_duration, "2s",
        "How long the first message about a shared cause, such as a dead tmux server, waits for the rest.")]
    group_interval: Annotated[float, Setting(
        "alarms.group_interval", "", duration, "1m",
        "How long a later alarm, or a recovery notice, waits for others with the same cause.")]
    retry_after: Annotated[float, Setting(
        "alarms.retry_after", "FM_GUARDIAN_RETRY_SECS", period, "30s",
        "The wait before a failed channel is tried again. It doubles.")]
    alarm_timeout: Annotated[float, Setting(
        "alarms.timeout", "FM_WEDGE_ALARM_TIMEOUT_SECS", period, "10s", "How long one channel may take.")]
    quote: Annotated[bool, Setting(
        "alarms.quote", "", flag, False, "Put the agent's question, command or status line in the message.")]
    quiet_hours: Annotated[str, Setting(
        "alarms.quiet_hours", "", hours, "",
        "Local hours, such as `23:00-07:00`, in which a stop is silent while another agent works.")]
    summary_at: Annotated[str, Setting(
        "alarms.summary_at", "", time_of_day, "",
        "When to send a summary of the last 12 hours, such as `07:00`. Run `install` after a change.")]
    escalate_cmd: Annotated[str, Setting(
        "alarms.escalate_cmd", "FM_GUARDIAN_ESCALATE_CMD", program, "",
        "A program called for each home in an alarm, given the home and a summary.", secret=True)]
    ping_url: Annotated[str, Setting(
        "alarms.ping_url", "FM_GUARDIAN_PING_URL", text, "",
        "A dead-man's switch: fetched after a good pass, and at `/fail` after a bad one.", secret=True)]
    wedge_channel: Annotated[str, Setting(
        "alarms.wedge_channel", "FM_WEDGE_ALARM_CHANNEL", text, "",
        "One directive that replaces every home's `config/wedge-alarm`.", secret=True)]
    alarm_exec: Annotated[str, Setting(
        "alarms.exec", "FM_WEDGE_ALARM_EXEC", program, "",
        "A program that replaces the notifiers, given the channel's kind and the summary; or `discard`.",
        secret=True)]

    poll: Annotated[float, Setting(
        "watcher.poll", "FM_POLL", period, "15s", "Time between looks at panes and files.")]
    signal_grace: Annotated[float, Setting(
        "watcher.signal_grace", "FM_SIGNAL_GRACE", duration, "30s",
        "How long after a turn ends a worker may still report, before its silence is a wake.")]
    captain_re: Annotated[str, Setting(
        "watcher.captain_re", "FM_CAPTAIN_RE", pattern, "",
        "Replaces the rule for which status lines need attention.")]
    paused_verb: Annotated[str, Setting(
        "watcher.paused_verb", "FM_CLASSIFY_PAUSED_VERB", text, "paused", "The verb of a declared wait.")]
    check_interval: Annotated[float, Setting(
        "watcher.check_interval", "FM_CHECK_INTERVAL", duration, "5m", "Time between runs of the checks.")]
    check_timeout: Annotated[float, Setting(
        "watcher.check_timeout", "FM_CHECK_TIMEOUT", period, "30s", "How long one check may take.")]
    stale_after: Annotated[float, Setting(
        "watcher.stale_after", "FM_STALE_ESCALATE_SECS", duration, "4m",
        "How long a pane may idle with work unfinished before it is reported.")]
    pause_recheck: Annotated[float, Setting(
        "watcher.pause_recheck", "FM_PAUSE_RESURFACE_SECS", period, "1h",
        "Time between rechecks of a declared wait.")]
    busy_max: Annotated[float, Setting(
        "watcher.busy_max", "FM_BUSY_TURN_MAX_SECS", period, "1h",
        "How long a worker may stay busy without finishing a turn.")]
    heartbeat: Annotated[float, Setting(
        "watcher.heartbeat", "FM_HEARTBEAT", period, "10m",
        "Time between scans for anything unreported. It doubles while nothing happens.")]
    heartbeat_max: Annotated[float, Setting(
        "watcher.heartbeat_max", "FM_HEARTBEAT_MAX", period, "2h", "The longest time between those scans.")]

    busy_re: Annotated[str, Setting(
        "panes.busy_re", "FM_BUSY_REGEX", pattern, "", "Replaces the pattern of a busy footer.")]
    placeholder_re: Annotated[str, Setting(
        "panes.placeholder_re", "FM_COMPOSER_IDLE_RE", pattern, "",
        "A further hint that an agent shows in its empty composer.")]

    supervisor_target: Annotated[str, Setting(
        "", "FM_SUPERVISOR_TARGET", text, "", "The supervising agent's pane, for `away on`.")]
    supervisor_backend: Annotated[str, Setting(
        "", "FM_SUPERVISOR_BACKEND", text, "", "That pane's backend: `tmux` or `herdr`.")]
    batch: Annotated[float, Setting(
        "away.batch", "FM_ESCALATE_BATCH_SECS", duration, "90s",
        "How long an item waits for others to share its digest. 0 sends at once.")]
    max_defer: Annotated[float, Setting(
        "away.max_defer", "FM_MAX_DEFER_SECS", duration, "5m",
        "How long an item may stay undelivered before an alarm. 0 turns that alarm off.")]
    tick: Annotated[float, Setting(
        "away.tick", "FM_HOUSEKEEPING_TICK", period, "15s", "Time between delivery attempts.")]
    scan: Annotated[float, Setting(
        "away.scan", "FM_HEARTBEAT_SCAN_SECS", period, "5m", "Time between catch-all scans of the statuses.")]
    skip: Annotated[str, Setting(
        "away.skip", "FM_INJECT_SKIP", text, "heartbeat", "Prefixes of wakes to drop, separated by bars.")]
    confirm_wait: Annotated[float, Setting(
        "away.confirm_wait", "FM_INJECT_CONFIRM_SLEEP", duration, "0.5s",
        "The pause between the text and Enter, and after each Enter.")]
    confirm_tries: Annotated[int, Setting(
        "away.confirm_tries", "FM_INJECT_CONFIRM_RETRIES", count, 3, "How often Enter is sent, at most.")]
    diag_count: Annotated[int, Setting(
        "away.diag_count", "FM_COMPOSER_DEFER_DIAG_COUNT", count, 20,
        "Identical deferrals before the diagnostic is written. 0 turns it off.")]
    diag_bytes: Annotated[int, Setting(
        "away.diag_bytes", "FM_COMPOSER_DIAG_MAX_BYTES", count, 120,
        "Bytes of a row that the diagnostic keeps.")]
    log_max_bytes: Annotated[int, Setting(
        "away.log_max_bytes", "FM_LOG_MAX_BYTES", count, 1048576, "The size at which the away log is cut.")]
    log_keep_lines: Annotated[int, Setting(
        "away.log_keep_lines", "FM_LOG_KEEP_LINES", count, 2000, "Lines that such a cut keeps.")]
# fmt: on


TABLE: dict[str, Setting] = {name: hint.__metadata__[0] for name, hint in Settings.__annotations__.items()}
