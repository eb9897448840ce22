"""How the roles talk: messages, their bytes, and the MQTT shell around the state machines."""
