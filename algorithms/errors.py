"""The errors that reach users as a message, with no traceback."""


class PeakscaleError(Exception):
    """A failure whose message names the cause and what to do."""


class InputError(PeakscaleError, ValueError):
    """The data or a setting is at fault."""


class JobError(PeakscaleError, RuntimeError):
    """The cluster, the disk or the stored state is at fault."""


class DamagedStateError(JobError):
    """A file that peakscale wrote is missing, truncated or altered."""
