"""The decisions of the portal as pure functions: values in, values out, no Django, no I/O."""
