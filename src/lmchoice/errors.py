"""The errors that a user can fix. The command prints them without a traceback and exits 2."""


class LmchoiceError(Exception):
    """Something the user can fix. The message names the cause."""


class InputError(LmchoiceError, ValueError):
    """A prompt, option, setting or file that cannot be used."""


class ModelError(LmchoiceError):
    """A model that cannot be found, loaded or run."""


class StorageError(LmchoiceError):
    """A file or run folder that cannot be written or opened."""


class ServiceError(ModelError):
    """A server that refused a request, or could not be made to answer."""
