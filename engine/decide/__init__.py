"""Decisions: functions that check a command and record its events on a draft.

A decision may be run again if another writer gets in first, so it does nothing slow.
"""
