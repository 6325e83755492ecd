"""Reading a model file, and naming ordinary mistakes for what they are."""

from __future__ import annotations

import codecs
import re
import stat
from enum import Enum
from pathlib import Path

from scratchv.errors import ModelError
from scratchv.frontends.c_array import C_SUFFIXES, model_in_source
from scratchv.ir.formats import MAGIC


class Format(Enum):
    ONNX = "ONNX"
    TFLITE = "TFLite"
    DSL = "DSL"
    IR = "ScratchV IR"


SUFFIXES = {
    ".onnx": Format.ONNX,
    ".tflite": Format.TFLITE,
    ".dsl": Format.DSL,
    ".sv": Format.IR,
    ".json": Format.IR,
    ".svb": Format.IR,
    **dict.fromkeys(C_SUFFIXES, Format.TFLITE),
}

_HEAD_BYTES = 1024
_EXPORT = "Export the model to ONNX or TFLite first"
_UNPACK = "Unpack it first"

# What a file is, by a pattern that its first bytes match.
_IMPOSTORS = (
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the model itself. Run `git lfs pull`, or download the real file",
    ),
    (
        rb"(?i)\s*<(!doctype|html|head|body|\?xml|!--|meta|script)",
        "a web page (HTML or XML), not a model. Download the raw file, not the page that shows it",
    ),
    (rb"PK\x03\x04.{26}[^\0]*?data\.pkl", f"a zip archive with a PyTorch checkpoint. {_EXPORT}"),
    (
        rb"PK(\x03\x04|\x05\x06)",
        "a zip archive, such as a PyTorch or Keras checkpoint. "
        "Unpack it if it holds a model, or else export the model to ONNX or TFLite",
    ),
    (rb"\x80[\x02-\x05]", f"a Python pickle, such as an old PyTorch checkpoint. {_EXPORT}"),
    (rb"\x89HDF\r\n", f"an HDF5 file, such as a Keras checkpoint. {_EXPORT}"),
    (rb'.{4}\0{4}\{"', f"a safetensors file, which holds weights and no graph. {_EXPORT}"),
    (rb"GGUF.\0", f"a GGUF file. {_EXPORT}"),
    (rb".{3}\0ORTM", "in ONNX Runtime's own .ort format. Use the .onnx file that it was made from"),
    (rb".{3}\0ET\d\d", f"an ExecuTorch program. {_EXPORT}"),
    (rb"\x93NUMPY", "a NumPy array, not a model"),
    (rb"\x1f\x8b\x08", f"compressed with gzip. {_UNPACK}"),
    (rb"BZh\d1AY", f"compressed with bzip2. {_UNPACK}"),
    (rb"\xfd7zXZ\0", f"compressed with xz. {_UNPACK}"),
    (rb"\x28\xb5\x2f\xfd", f"compressed with zstd. {_UNPACK}"),
    (rb"7z\xbc\xaf", f"a 7-Zip archive. {_UNPACK}"),
    (rb"[^\0]{1,100}\0.{156,255}(?<=^.{257})ustar(\x0000|  \0)", f"a tar archive. {_UNPACK}"),
    (rb"\x89PNG|\xff\xd8\xff", "an image, not a model"),
    (rb"\x7fELF", "machine code (an ELF file), not a model"),
    (rb"\0{64,}\Z", "blank: it starts with nothing but zeros, as an unfinished download does"),
)


def format_of(path: Path, assumed: Format | None = None) -> Format:
    """The format of a model file, after a look at its first bytes for ordinary mistakes.

    `assumed` is for a name that does not tell.
    """
    head = _read(path, _HEAD_BYTES)
    named, found = SUFFIXES.get(path.suffix.lower(), assumed), _binary_format(head)
    if not head and named is not Format.DSL:  # an empty program is a legal one
        raise ModelError(f"{path}: the file is empty")
    if found is None and (what := _impostor(head)):
        raise ModelError(f"{path}: the file is {what}")
    if found is not None and found is not named:
        raise ModelError(
            f"{path}: the file looks like a model in the {found.value} format, "
            f"so its name must end in .{found.value.lower()}"
        )
    if named is None:
        raise ModelError(
            f"{path}: cannot tell the format from the name, which must end in one of "
            f"{', '.join(SUFFIXES)}"
        )
    is_binary = named in (Format.ONNX, Format.TFLITE) and not is_c_source(path)
    if is_binary and found is None and (text := _as_text(head)):
        advice = ". A C array needs a name that ends in .cc or .h" * (named is Format.TFLITE)
        raise ModelError(
            f"{path}: the file holds text, but {named.value} is a binary format. "
            f"It starts with {text[:60]!r}{advice}"
        )
    return named


def format_of_bytes(content: bytes) -> Format:
    """With no name to go by, only the binary formats can be told apart."""
    head = content[:_HEAD_BYTES]
    if not head:
        raise ModelError("the model's data is empty. If it is an open file, seek to its start")
    if found := Format.IR if head.startswith(MAGIC[:4]) else _binary_format(head):
        return found
    if what := _impostor(head):
        raise ModelError(f"the model's data is {what}")
    if text := _as_text(head):
        raise ModelError(
            f"the model's data is text that starts with {text[:60]!r}, but bytes must hold ONNX, "
            "TFLite or .svb. Pass a path as a string"
        )
    return Format.ONNX


def _impostor(head: bytes) -> str | None:
    head = head.removeprefix(codecs.BOM_UTF8)
    return next((what for start, what in _IMPOSTORS if re.match(start, head, re.DOTALL)), None)


def is_c_source(path: Path) -> bool:
    return path.suffix.lower() in C_SUFFIXES


def read_model_file(path: Path) -> bytes:
    """The whole of a file that passes `format_of`. Of C source, the model that it holds."""
    format_of(path)
    content = _read(path, -1)
    if not is_c_source(path) or _binary_format(content):
        return content
    try:
        return model_in_source(content)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def _read(path: Path, count: int) -> bytes:
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise ModelError(f"{path}: this is a folder, not a model file{_folder_hint(path)}")
        if not stat.S_ISREG(mode):
            raise ModelError(f"{path}: this is a pipe or a device, not a model file")
        with path.open("rb") as file:
            return file.read(count)
    except FileNotFoundError:
        raise ModelError(f"{path}: no such file") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ModelError(f"{path}: cannot read the file: {reason}") from None


def _folder_hint(folder: Path) -> str:
    if (folder / "saved_model.pb").exists():
        return f". It holds a TensorFlow SavedModel. {_EXPORT}"
    models = sorted(f.name for f in folder.iterdir() if f.suffix in (".onnx", ".tflite", ".dsl"))
    return f". It holds {', '.join(models[:5])}" if models else ""


def _binary_format(head: bytes) -> Format | None:
    if head[4:8] == b"TFL3":
        return Format.TFLITE
    # ONNX has no magic number, but writers start with `ir_version` and then a later field.
    if re.match(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", head):
        return Format.ONNX
    return None


def _as_text(head: bytes) -> str:
    text = head.decode("utf-8-sig", "replace")
    return text if "".join(text.split()).isprintable() and "\ufffd" not in text[:-3] else ""
