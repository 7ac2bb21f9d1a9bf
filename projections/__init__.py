"""What is computed from the log: history, context, sessions, search, usage and the audit."""
