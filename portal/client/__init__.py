"""The tenants' commands: a client of the API, which imports nothing that is slow to load."""
