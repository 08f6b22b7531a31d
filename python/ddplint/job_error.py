"""The one error that is the target's fault, and that the user sees without our traceback."""


class JobError(Exception):
    """The target cannot be captured; the message tells the user why."""


class NothingTrained(JobError):
    """The script ended without a backward, as one that only evaluates does."""
