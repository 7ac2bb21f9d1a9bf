"""Requests to a model: what goes into one, and the recipe that brings its bytes back."""
