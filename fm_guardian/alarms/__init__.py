"""Incidents, the outbox and the channels that reach a person."""
