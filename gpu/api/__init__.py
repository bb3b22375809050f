"""The REST API: parse, call an action, render."""
