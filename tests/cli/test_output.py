from fm_guardian.cli.output import wrapped


def test_a_long_line_breaks_between_words_and_never_inside_a_command():
    line = (
        "  If you quit it on purpose, run `fm-guardian pause /home/op/my-fleet`. Attach: tmux attach -t a:1"
    )
    assert wrapped(line, 40).splitlines() == [
        "  If you quit it on purpose, run",
        "  `fm-guardian pause /home/op/my-fleet`.",
        "  Attach: tmux attach -t a:1",
    ]
    assert wrapped(line, 0) == wrapped(line, 200) == line
