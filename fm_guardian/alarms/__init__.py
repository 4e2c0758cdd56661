"""Telling a person. `dispatch` is the way in, and describes the whole pipeline."""
