"""What a conversation is made of: events, parts, the policy and the state. Data only."""
