"""Each workload's own origin, and the WebSocket of a shell: plain ASGI, ahead of Django."""
