"""OpenAI's Chat Completions, which most other providers take too."""
