"""Every failure that a user can cause is one of these, with a message written for that user."""


class OnnxgraftError(Exception):
    """The base of every error that onnxgraft raises on purpose."""


class EditError(OnnxgraftError):
    """An edit was refused. The model is as it was."""


class FileError(OnnxgraftError):
    """A model could not be read or written. No file was changed."""


class CancelledError(OnnxgraftError):
    """The user stopped the work. Nothing was changed."""
