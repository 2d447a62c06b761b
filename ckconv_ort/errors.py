"""The exceptions that the package raises on purpose, and the wording of other ones."""


class CkConvError(Exception):
    """Bad input or a missing piece. The message is one line that names the cause."""


class MissingToolError(CkConvError):
    """Kernels are needed that are not at hand, and this machine cannot build them."""


def root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    # onnx-ir 1.2 fails while it words the fault of a tensor.
    if isinstance(error, TypeError) and "base_path" in str(error):
        error = error.__context__ or error
    return str(error).partition("\n")[0]
