"""The one exception that is shown to the analyst."""


class Refusal(Exception):
    """What was asked cannot be done. The message names the cause and the remedy."""
