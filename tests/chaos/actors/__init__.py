"""The people and programs around the portal. Each notes what it does in the history."""
