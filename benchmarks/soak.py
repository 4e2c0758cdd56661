"""Whether the watcher's and the away daemon's memory stays flat, through tasks that come, report and go."""

from benchmarks.measure import megabytes_of, show
from tests.support.away import Stay
from tests.support.world import COMMAND, World, report, wait_for

ROUNDS, TASKS, LINES = 400, 5, 10


def one_round(world, stay, number):
    tasks = [f"task-{number}-{index}" for index in range(TASKS)]
    for task in tasks:
        world.task(stay.home, task, window=stay.agent.target)
        for line in range(LINES):
            report(stay.home, task, f"working: step {line}\ndone: part {line}")
    stay.settle()
    for task in tasks:
        for path in stay.state.glob(f"{task}.*"):
            path.unlink()


if __name__ == "__main__":
    with World() as world:
        stay = Stay(world, FM_POLL="0.2", FM_CHECK_INTERVAL="1", FM_HEARTBEAT_SCAN_SECS="1")
        world.fm("check", "add", "--home", stay.home, "clock", "--", "date", "+%M")
        watcher = world.spawn(COMMAND, "watch", env=stay.env)
        wait_for((stay.state / ".last-watcher-beat").exists)
        stay.on().stop()
        stay.run()  # as its unit does
        pids, samples = {"watcher": watcher.pid, "away daemon": stay.daemon.pid}, []
        for number in range(ROUNDS):
            one_round(world, stay, number)
            samples.append({name: megabytes_of(pid) for name, pid in pids.items()})
        print(
            f"{ROUNDS * TASKS} tasks, {ROUNDS * TASKS * LINES} events, {len(stay.agent.submitted())} digests"
        )
        for name in pids:
            early, late = samples[ROUNDS // 4][name], samples[-1][name]
            figure = f"{early:.1f} MB after a quarter, {late:.1f} MB at the end ({late / early:.2f}x)"
            show(name, figure, "flat", late / early < 1.05)
