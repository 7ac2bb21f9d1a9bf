turnlog:
  db: group.db
  endCommands: ["#ai结束对话", "#ai end"]
  statusCommands: ["#ai查看对话", "#ai status"]

context:
  maxTokens: 8000
  globalSystemPrompt: You are the book club's bot. Address people by name.
  groupContextSharing: true
  autoEnd:
    enabled: true
    maxRounds: 200
  expireAfterMinutes: 1440
