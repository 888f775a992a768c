"""The limits on what is read (see docs/untrusted-files.md), and the errors that refuse a file."""

from weightport.model.errors import WeightportError, error_about

MIB = 1 << 20
MAX_HEADER_BYTES = 16 * MIB  # a JSON header, an index, a zip directory, one piece of text
MAX_TEXT_BYTES = 4 * MAX_HEADER_BYTES  # all the names and text of a file
MAX_TENSORS = 100_000
MAX_NESTING = 100
MAX_DIMENSIONS = 32
MAX_NAME_LENGTH = 4096
MAX_VALUES = 1_000_000  # lists, dictionaries, fields and numbers, other than the elements of tensors
MAX_PICKLE_STEPS = 2_000_000
MAX_HDF5_OBJECTS = 100_000  # a Keras weight takes up to four
# Tensors may declare this many times the bytes on disk, plus the allowance. Trained weights barely compress.
MAX_EXPANSION = 100
EXPANSION_ALLOWANCE = 512 * MIB

_GET_AGAIN = "Download or copy it again, and compare its size or checksum with the original's."
_SAVE_AGAIN = "Load it in the framework that wrote it, and save the weights as safetensors or npz."


def damaged(name: str, cause: str) -> WeightportError:
    return error_about(name, f"is damaged: {cause}.", _GET_AGAIN)


def truncated(name: str, cause: str) -> WeightportError:
    return error_about(name, f"is truncated, as after an interrupted download or save: {cause}.", _GET_AGAIN)


def past_limit(name: str, cause: str) -> WeightportError:
    return error_about(
        name,
        f"is past a safety limit: {cause}.",
        "The limits lie far above real models, so the file is probably damaged or hostile. "
        "If you trust it, save the weights alone from the framework that wrote it.",
    )


def unsupported(name: str, what: str, remedy: str = _SAVE_AGAIN) -> WeightportError:
    return error_about(name, f"{what}, which weightport does not read.", remedy)


def shown(value: object) -> str:
    """A short, printable form of a name taken from a file."""
    if not isinstance(value, str | bytes):
        return f"<{type(value).__name__}>"
    return repr(value[:120]).removeprefix("b") + ("..." if len(value) > 120 else "")


def check_count(name: str, count: int) -> None:
    if count > MAX_TENSORS:
        raise past_limit(name, f"it lists more than {MAX_TENSORS:,} tensors or operations")


def check_depth(name: str, depth: int) -> None:
    if depth > MAX_NESTING:
        raise past_limit(name, f"it is nested more than {MAX_NESTING} deep")


def check_name(name: str, length: int) -> None:
    if length > MAX_NAME_LENGTH:
        raise past_limit(name, f"a name is over {MAX_NAME_LENGTH:,} characters long")


def check_header(name: str, size: int, what: str = "header") -> None:
    if size > MAX_HEADER_BYTES:
        raise past_limit(name, f"its {what} takes {size:,} bytes, over {MAX_HEADER_BYTES // MIB} MiB")


def check_expansion(name: str, declared: int, on_disk: int) -> None:
    if declared > MAX_EXPANSION * on_disk + EXPANSION_ALLOWANCE:
        raise past_limit(
            name,
            f"it declares {declared:,} bytes of contents in {on_disk:,} bytes on disk "
            "(a compression bomb, or tensors that overlap)",
        )


class Budget:
    """A count of work that hostile input could otherwise make endless."""

    def __init__(self, name: str, limit: int, unit: str) -> None:
        self._name, self._limit, self._unit = name, limit, unit
        self.left = limit

    def spend(self, amount: int = 1) -> None:
        self.left -= amount
        if self.left < 0:
            raise self.refusal()

    def refusal(self) -> WeightportError:
        return past_limit(self._name, f"it holds more than {self._limit:,} {self._unit}")
