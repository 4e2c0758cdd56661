"""The resident service that watches the agents themselves."""
