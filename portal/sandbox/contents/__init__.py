"""What the sandbox's portal starts out with. These modules need Django to be set up."""
