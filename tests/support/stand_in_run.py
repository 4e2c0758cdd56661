"""A stand-in for `claude -p`, `codex exec` and a `claude --bg` job, which writes the records of the real one.

    runs = Runs(world, "nightly", "codex")       # in a folder of that name
    runs.play("limit")                           # what each run comes to from now on; at first "finished"
    runs.once(); runs.loop(); runs.wait_more(10); runs.start(*flags)

Besides the stops of `stand_in_turns`, there are "exit-3", and "killed" for a SIGKILL in its turn.
At "working" it waits for another stop. With `--ephemeral` it writes no transcript.
"""

import json
import os
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path


class Runs:
    def __init__(self, world, name, harness="claude", lasts=0.0):
        self.world, self.folder, self.lasts = world, world.root / name, lasts
        (self.folder / "bin").mkdir(parents=True)
        self.program = self.folder / "bin" / harness
        self.program.write_text(f"#!{sys.executable} -IS\n{Path(__file__).read_text()}")
        self.program.chmod(0o755)
        shutil.copy(Path(__file__).with_name("stand_in_turns.py"), self.program.parent)
        self.argv = [str(self.program), "-p" if harness == "claude" else "exec", "Any news"]
        self.play("finished")

    def play(self, stop):
        (self.folder / "bin/next").write_text(json.dumps([stop, self.lasts]))
        (self.folder / "bin/next").replace(self.folder / "bin/stop")

    def start(self, *flags, **options):
        return self.world.spawn(*self.argv, *flags, cwd=self.folder, **options)

    def once(self, *flags, **options):
        return self.start(*flags, **options).wait(60)

    def loop_command(self, *flags, pause=0.1):
        return f"while :; do {shlex.join([*self.argv, *flags])}; sleep {pause}; done"

    def loop(self, *flags, pause=0.1, **options):
        command = self.loop_command(*flags, pause=pause)
        return self.world.spawn("bash", "-c", command, cwd=self.folder, **options)

    def count(self):
        """Of the runs that have begun their turn."""
        path = self.folder / "bin/begun"
        return path.stat().st_size if path.exists() else 0

    def wait_more(self, more):
        from tests.support.world import wait_for

        wanted = self.count() + more
        wait_for(lambda: self.count() >= wanted, f"{more} more runs")


def _turns(is_job):
    import stand_in_turns as turns

    class Claude(turns.ClaudeTurns):
        def publish(self, status, **more):
            kind = {"kind": "bg", "jobId": "8a6f6079"} if is_job else {"entrypoint": "sdk-cli"}
            super().publish(status, **more, **kind)
            if is_job:
                state = self.pid_file.parent.parent / "jobs/8a6f6079/state.json"
                state.parent.mkdir(parents=True, exist_ok=True)
                tempo = {"busy": "active", "waiting": "blocked"}.get(status, status)
                state.write_text(json.dumps({"state": "working", "tempo": tempo, "needs": "approve Bash"}))

        def record(self, kind, **fields):
            if "--ephemeral" not in sys.argv:
                super().record(kind, entrypoint="cli" if is_job else "sdk-cli", **fields)

        def asked_to_end(self, number):
            return 128 + number

    class Codex(turns.CodexTurns):
        def record(self, kind, **payload):
            if "--ephemeral" not in sys.argv:
                super().record(kind, **payload | ({"source": "exec"} if kind == "session_meta" else {}))
                self.held = self.transcript.open()

        def asked_to_end(self, number):
            self.record("event_msg", type="turn_aborted", turn_id=self.turn, reason="interrupted")
            return 1

    return {"claude": Claude, "codex": Codex}[Path(sys.argv[0]).name]()


def _main(folder):
    sys.path.insert(0, str(folder))
    turns = _turns(is_job := not {"-p", "exec"} & {*sys.argv})

    def end(code):
        turns.close()
        os._exit(code)

    def order():
        return json.loads((folder / "stop").read_text())

    turns.play("working")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: end(turns.asked_to_end(number)))
    with open(folder / "begun", "a") as file:
        file.write(".")
    time.sleep(order()[1])
    while is_job or order()[0] == "working":
        if is_job and (stop := order()[0]) != turns.stop:
            turns.play(stop)
        time.sleep(0.05)
    stop = order()[0]
    if stop == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if stop == "exit-3":
        end(3)
    turns.play(stop)
    end(int(stop != "finished"))


if __name__ == "__main__":
    _main(Path(sys.argv[0]).parent)
