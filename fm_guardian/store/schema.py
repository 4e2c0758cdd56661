"""The store's tables, version by version. Times are wall-clock seconds. No column holds a secret."""

VERSION_1 = [
    # JSON records: what the pass remembers about each home, and when the last pass finished.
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
    # `began` is when the trouble started, `flaps` how often it came back soon after ending.
    # `settled` is 1 once it is archived: closed, with no message left to send.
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

VERSION_2 = [
    # `body` is a JSON record. `forgotten` is set by `agent forget`.
    "CREATE TABLE agents (fingerprint TEXT PRIMARY KEY, body TEXT NOT NULL,"
    " forgotten INTEGER NOT NULL DEFAULT 0)",
    # A time in which an agent had one state. `last` is null while it lasts.
    "CREATE TABLE agent_spells (id INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL, name TEXT NOT NULL,"
    " harness TEXT NOT NULL, home TEXT NOT NULL, state TEXT NOT NULL, cause TEXT NOT NULL,"
    " first REAL NOT NULL, last REAL)",
    "CREATE INDEX agent_spells_by_end ON agent_spells (last, fingerprint)",
    "ALTER TABLE incidents ADD COLUMN origin TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE incidents ADD COLUMN snoozed_until REAL NOT NULL DEFAULT 0",
    "CREATE TABLE continuations (subject TEXT PRIMARY KEY, body TEXT NOT NULL)",
    "CREATE TABLE continuation_requests (conversation TEXT PRIMARY KEY,"
    " text TEXT NOT NULL, at REAL NOT NULL)",
    # JSON records: how each agent was started, what becomes of each that has ended, and each try.
    "CREATE TABLE launches (fingerprint TEXT PRIMARY KEY, body TEXT NOT NULL)",
    "CREATE TABLE restore_plans (fingerprint TEXT PRIMARY KEY, body TEXT NOT NULL)",
    "CREATE TABLE restores (id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL, body TEXT NOT NULL)",
    "CREATE INDEX restores_by_time ON restores (at)",
]

# `migrations.TO_VERSION_3` fills the new columns. With its `awake` and `boot`, a time is a `clock.Instant`.
VERSION_3 = [
    # `agent` is a JSON record, and `stop_key` is `TAG/STOP` from it. Both are empty for a home's incident.
    "ALTER TABLE incidents ADD COLUMN agent TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE incidents ADD COLUMN stop_key TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE incidents ADD COLUMN headline TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE incidents ADD COLUMN shared_cause TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE incidents ADD COLUMN outcome TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE incidents ADD COLUMN already_told INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE incidents ADD COLUMN opened_awake REAL NOT NULL DEFAULT 0",
    "ALTER TABLE incidents ADD COLUMN opened_boot TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE incidents ADD COLUMN closed_awake REAL NOT NULL DEFAULT 0",
    "ALTER TABLE incidents ADD COLUMN closed_boot TEXT NOT NULL DEFAULT ''",
    "DROP INDEX incidents_open",
    "CREATE UNIQUE INDEX incidents_open ON incidents (home, kind, stop_key) WHERE closed IS NULL",
    "CREATE INDEX incidents_by_stop ON incidents (stop_key)",
    "ALTER TABLE deliveries ADD COLUMN awake REAL NOT NULL DEFAULT 0",
    "ALTER TABLE deliveries ADD COLUMN boot TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE events ADD COLUMN agent TEXT NOT NULL DEFAULT ''",
    # A hidden agent is no longer watched, and is kept for a moment in case that was a mistake.
    "DELETE FROM agents WHERE forgotten",
    "ALTER TABLE agents RENAME COLUMN forgotten TO hidden",
    # What a person has asked of the monitor. `agent` is a fingerprint, and `answer` a JSON record.
    "CREATE TABLE requests (id INTEGER PRIMARY KEY AUTOINCREMENT, boot TEXT NOT NULL, kind TEXT NOT NULL,"
    " agent TEXT NOT NULL, answer TEXT)",
    "ALTER TABLE events ADD COLUMN words TEXT",
]

VERSION_4 = [
    # The further fields of a `Request`. Its row stays once it is answered, for `report`.
    *(
        f"ALTER TABLE requests ADD COLUMN {column} TEXT NOT NULL DEFAULT ''"
        for column in ("stop", "text", "name", "source", "channel")
    ),
    "ALTER TABLE requests ADD COLUMN at REAL NOT NULL DEFAULT 0",
    "ALTER TABLE requests ADD COLUMN awake REAL NOT NULL DEFAULT 0",
    "CREATE INDEX requests_waiting ON requests (boot) WHERE answer IS NULL",
    "CREATE INDEX requests_by_time ON requests (at)",
    "CREATE INDEX requests_by_channel ON requests (channel)",
    # `store/cards.py` describes these. `body` is a JSON record, and `channel` a channel's key.
    "CREATE TABLE offers (incident INTEGER PRIMARY KEY, body TEXT NOT NULL)",
    "CREATE TABLE cards (id INTEGER PRIMARY KEY AUTOINCREMENT, channel TEXT NOT NULL, ref TEXT NOT NULL,"
    " state TEXT NOT NULL, body TEXT NOT NULL)",
    "CREATE INDEX cards_shown ON cards (channel) WHERE state != 'gone'",
    "CREATE TABLE buttons (hash TEXT PRIMARY KEY, card INTEGER NOT NULL, body TEXT NOT NULL,"
    " taps INTEGER NOT NULL DEFAULT 0)",
    "CREATE TABLE listeners (channel TEXT PRIMARY KEY, body TEXT NOT NULL)",
]

VERSION_5 = [
    # `store/tokens.py` describes these. `agent` is a fingerprint, and `body` a JSON record.
    "CREATE TABLE token_ledgers (key TEXT PRIMARY KEY, agent TEXT NOT NULL, at REAL NOT NULL,"
    " body TEXT NOT NULL)",
    "CREATE INDEX token_ledgers_by_time ON token_ledgers (at)",
    # `at` is the start of a minute, or for older counts of an hour.
    "CREATE TABLE token_counts (agent TEXT NOT NULL, at INTEGER NOT NULL, input INTEGER NOT NULL,"
    " output INTEGER NOT NULL, cache_read INTEGER NOT NULL, cache_write INTEGER NOT NULL,"
    " PRIMARY KEY (at, agent)) WITHOUT ROWID",
    "CREATE TABLE filled (at REAL NOT NULL)",  # when a monitor first stored its agents here
]
