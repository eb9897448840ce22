"""The edge server: round coordinator, REST API, dashboard and provisioning."""
