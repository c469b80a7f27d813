class SandboxError(Exception):
    """The sandbox could not do what was asked. The text is written for the user."""
