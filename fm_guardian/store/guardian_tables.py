"""The tables of the pass and its history. Times are wall-clock seconds."""

VERSION_1 = [
    # What a pass must remember about a home, and about the pass before it, as JSON.
    "CREATE TABLE memory (subject TEXT PRIMARY KEY, body TEXT NOT NULL)",
    "CREATE TABLE relaunches (id INTEGER PRIMARY KEY, home TEXT NOT NULL, at REAL NOT NULL,"
    " awake REAL NOT NULL, boot TEXT NOT NULL, outcome TEXT NOT NULL, error TEXT NOT NULL DEFAULT '')",
    "CREATE TABLE pauses (home TEXT PRIMARY KEY, since REAL NOT NULL, until REAL, reason TEXT NOT NULL)",
    # A stretch in which every pass gave a home one state. Time outside any stretch is unknown.
    "CREATE TABLE stretches (id INTEGER PRIMARY KEY, home TEXT NOT NULL, state TEXT NOT NULL,"
    " first REAL NOT NULL, last REAL NOT NULL)",
    "CREATE INDEX stretches_by_end ON stretches (last)",
    "CREATE TABLE events (id INTEGER PRIMARY KEY, at REAL NOT NULL, level TEXT NOT NULL, home TEXT NOT NULL,"
    " class TEXT NOT NULL, action TEXT NOT NULL, detail TEXT NOT NULL)",
    "CREATE INDEX events_by_time ON events (at)",
]
