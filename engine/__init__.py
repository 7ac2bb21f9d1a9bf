"""Events, the log, a conversation's decisions and the turn. No SQL, no HTTP."""
