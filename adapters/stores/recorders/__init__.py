"""eventsourcing's recorders, which define the event, snapshot and tracking tables and insert rows.

We run them inside our own transactions, through their protected hooks. That is all here, and
pyproject.toml pins the releases that have those hooks.
"""
