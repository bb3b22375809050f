"""How the site is configured and started."""
