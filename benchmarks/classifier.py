"""CPU and accuracy of classifying the sample screens, beside firstmate's if there is a checkout."""

import resource
import time

from benchmarks.measure import FIRSTMATE, show
from tests.support.screens import SAMPLES, classify
from tests.support.world import World

ROUNDS = 10
# One shell for all screens, so that neither side pays for starting. It gets what its tmux adapter would give.
SCRIPT = r"""
. "$1/bin/fm-composer-lib.sh"
able=$'styled=1\ncursor=1\nidentity=1\nrows=0'
while IFS='|' read -r path row identity; do
  echo "$(fm_composer_classify_screen "$able" "$(<"$path")" "$row" "$identity")"
done
"""


def score(who, samples, verdicts):
    pairs = [
        (each.composer == "empty", said == "empty") for each, said in zip(samples, verdicts, strict=True)
    ]
    wrong, missed = pairs.count((False, True)), pairs.count((True, False))
    figure = f"{wrong} false empty, {missed} missed empty, of {len(pairs)} screens"
    show(who, figure, "none of either" if who == "fm-guardian" else "", not wrong and not missed)


def children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    samples = [each for each in SAMPLES.values() if not each.in_mode]  # copy mode is not on the screen
    start = time.process_time()
    for _ in range(ROUNDS):
        verdicts = [classify(each.data, each.cursor, each.foreground).verdict for each in samples]
    ours = (time.process_time() - start) / ROUNDS / len(samples)
    score("fm-guardian", samples, verdicts)
    show("fm-guardian, CPU for a screen", f"{ours * 1000:.2f} ms")
    if not FIRSTMATE:
        return
    identities = {"pi": "pi\tidle"}
    jobs = "".join(f"{s.path}|{s.cursor_y}|{identities.get(s.foreground, 'probe-absent')}\n" for s in samples)
    with World() as world:
        start = children_cpu()
        said = world.run("bash", "-c", SCRIPT, "bash", FIRSTMATE, input=jobs, timeout=600).stdout.split()
        theirs = (children_cpu() - start) / len(samples)
    score("firstmate", samples, said)
    show("firstmate, CPU for a screen", f"{theirs * 1000:.1f} ms")
    show("ratio", f"{theirs / ours:.0f}x less CPU", "at least 20x", theirs >= 20 * ours)


if __name__ == "__main__":
    main()
