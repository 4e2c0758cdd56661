"""The tables of incidents and the outbox. Times are wall-clock seconds. Nothing here holds a secret."""

VERSION_1 = [
    # `began` is when the trouble started, `flaps` how often it came back soon after ending.
    # A settled incident is closed and owes no channel anything.
    "CREATE TABLE incidents (id INTEGER PRIMARY KEY AUTOINCREMENT, home TEXT NOT NULL, kind TEXT NOT NULL,"
    " cause TEXT NOT NULL, fix TEXT NOT NULL, opened REAL NOT NULL, closed REAL, began REAL NOT NULL,"
    " flaps INTEGER NOT NULL, class TEXT NOT NULL, settled INTEGER NOT NULL DEFAULT 0)",
    "CREATE UNIQUE INDEX incidents_open ON incidents (home, kind) WHERE closed IS NULL",
    "CREATE INDEX incidents_unsettled ON incidents (id) WHERE NOT settled",
    # One message about one incident to one channel. `key` is a hash of the channel, `channel` its label,
    # and `number` counts the messages that this channel has had about this incident.
    "CREATE TABLE deliveries (incident INTEGER NOT NULL, key TEXT NOT NULL, number INTEGER NOT NULL,"
    " channel TEXT NOT NULL, message TEXT NOT NULL, state TEXT NOT NULL, at REAL NOT NULL,"
    " attempts INTEGER NOT NULL, error TEXT NOT NULL, PRIMARY KEY (incident, key, number))",
    # One row: whether the last message reached anybody.
    "CREATE TABLE reach (id INTEGER PRIMARY KEY CHECK (id = 1), state TEXT NOT NULL, at REAL NOT NULL,"
    " detail TEXT NOT NULL)",
]
