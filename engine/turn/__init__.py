"""One turn: a question in, a stream of updates out, every step recorded."""
