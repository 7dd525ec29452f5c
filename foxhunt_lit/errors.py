"""The failures that a user can act on. The command line turns each into a message and an exit status."""


class InputError(Exception):
    """Bad data or settings, or a device that cannot be used. The message names the cause and the fix."""


class TrainingError(Exception):
    """Training started and produced no usable model."""


class OutOfMemory(TrainingError):
    """Fewer members at once may still fit."""


class Interrupted(BaseException):
    """SIGINT or SIGTERM arrived. Unlike KeyboardInterrupt, it passes through Lightning unchanged."""
