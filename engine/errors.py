"""The one error that reaches users without a traceback."""


class UserError(Exception):
    """Bad input or set-up. The text says where, what was found and what to do, and holds no patient data."""
