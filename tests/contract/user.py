"""One user's installation of some release, driven only through the command."""

import json

from tests.support.world import wait_for


class User:
    def __init__(self, world, venv):
        self.world = world
        self.python = world.root / "venv/bin/python"  # a snapshot's units and check stubs name this
        (world.root / "venv").symlink_to(venv)

    def home(self, name):
        return self.world.root / name

    def fm(self, *words, **options):
        done = self.world.run(self.python, "-P", "-m", "fm_guardian", *words, cwd=self.world.root, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *words, home=None):
        where = ("--home", self.home(home)) if home else ()
        return json.loads(self.fm(*words, *where, "--json", code=None).stdout)

    def lines(self, name):
        """A file in the user's HOME: `pages`, `relaunches`, or a check's `<name>.runs`."""
        path = self.world.user / name
        return path.read_text().splitlines() if path.exists() else []

    def await_pass(self):
        """Until a pass has finished that had not finished before."""
        before = self.json("status")["last_pass"]
        wait_for(lambda: self.json("status")["last_pass"] != before, "a pass")
