"""The two ends of the air, for an agent and a server that have radios."""
