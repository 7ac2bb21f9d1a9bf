"""The databases that hold the log and its views."""
