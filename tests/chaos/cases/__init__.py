"""Histories for the checks' own tests. `SOUND` ones pass, and `BROKEN` ones fail as named."""
