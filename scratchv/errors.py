"""The errors that a user can see. Each class says whose fault it is."""


class ScratchVError(Exception):
    """Base of every error that a user can cause."""


class ModelError(ScratchVError):
    """The model or its file is malformed."""


class UnsupportedError(ScratchVError):
    """The model is valid, but ScratchV cannot compile it."""


class InputError(ScratchVError):
    """An input array or an option does not suit the model."""


class IRError(ScratchVError):
    """An instruction breaks the rules of the IR."""


class InternalError(ScratchVError):
    """ScratchV itself is at fault."""
