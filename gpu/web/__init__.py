"""The tenant's pages: parse, call an action, render."""
