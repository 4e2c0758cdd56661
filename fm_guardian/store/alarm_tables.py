"""The tables of incidents and the outbox."""

VERSION_1: list[str] = []
