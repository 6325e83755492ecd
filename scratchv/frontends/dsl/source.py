"""A program's text: decoding it, and pointing at a place in it."""

from __future__ import annotations

import codecs
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import NamedTuple

from scratchv.errors import IRError, ModelError, ScratchVError, UnsupportedError

_SHOWN_AROUND_CARET = 70
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if not chr(code).isalpha()}
_MINUS_SIGN = {0x2212: ord("-")}
_BLANK = re.compile(r"[\s\x1a\u200b\ufeff]")


class Position(NamedTuple):
    """Both count from 1."""

    line: int
    column: int


class Fault(Exception):
    """A mistake in the program, which `Source.report` turns into the user's error."""

    def __init__(self, at: Position, message: str, kind: type[ScratchVError] = ModelError) -> None:
        super().__init__(message)
        self.at, self.kind = at, kind


@contextmanager
def blame(at: Position, subject: str = "") -> Iterator[None]:
    """Gives a place to the builder's complaints about types and shapes."""
    try:
        yield
    except (IRError, UnsupportedError) as error:
        kind = UnsupportedError if isinstance(error, UnsupportedError) else ModelError
        raise Fault(at, f"{subject}: {error}" if subject else str(error), kind) from None


def suggestion(name: str, choices: Iterable[str]) -> str:
    """The end of a message that names the nearest choice, if one is near."""
    spelled = {choice.lower(): choice for choice in choices}
    near = get_close_matches(name[:100].lower(), spelled, 1, cutoff=0.65)
    return f"; did you mean `{spelled[near[0]]}`?" if near else ""


def decode(data: bytes) -> str:
    """Bytes of another encoding become U+FFFD, which does no harm in a comment."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32", "replace")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    return data.decode("utf-8-sig", "replace")


class Source:
    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self.lines = re.split(r"\r*\n|\r", unicodedata.normalize("NFC", text))

    def code(self) -> str:
        """The text with plain punctuation and no comments, each character still in its column."""
        return "\n".join(map(_code_of_line, self.lines, range(1, len(self.lines) + 1)))

    def report(self, fault: Fault) -> ScratchVError:
        line, column = fault.at
        text = "".join(map(_printable, self.lines[line - 1]))
        start = max(0, column - 1 - _SHOWN_AROUND_CARET)
        indent = " " * sum(map(_columns, text[start : column - 1]))
        excerpt = text[start : column + _SHOWN_AROUND_CARET].rstrip()
        return fault.kind(f"{self.name}:{line}:{column}: {fault}\n  {excerpt}\n  {indent}^")


def _code_of_line(text: str, line: int) -> str:
    plain = _BLANK.sub(" ", text.translate(_FULL_WIDTH | _MINUS_SIGN))
    code = re.split("[#;]", plain, maxsplit=1)[0].rstrip()
    for stray in re.finditer(r"[^ -~]", code):
        character = stray[0]
        if not f"_{character}".isidentifier():
            raise Fault(Position(line, stray.start() + 1), _describe_stray(character))
    return code


def _describe_stray(character: str) -> str:
    if character in "\0\ufffd":
        return "the file is not UTF-8 text here; save it as UTF-8"
    name = unicodedata.name(character, "a control character").lower()
    return (
        f"`{_printable(character)}` (U+{ord(character):04X}, {name}) is not part of the language; "
        "write punctuation in ASCII"
    )


def _printable(character: str) -> str:
    return character if character.isprintable() else " "


def _columns(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
