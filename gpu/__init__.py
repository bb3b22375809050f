"""GPU Portal's one Django app. docs/architecture.md explains its layers."""
