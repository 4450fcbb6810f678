"""Reads XML files piece by piece, without letting them open other files or fill the memory."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.sax import ContentHandler, SAXParseException

from defusedxml.expatreader import DefusedExpatParser

from sgg_d2.errors import InputError, check_limit, located
from sgg_d2.utils.files import check_record_size, open_text

MAX_DEPTH = 50
MAX_ELEMENTS_PER_RECORD = 2_000_000  # A track of an hour's video has 100,000 boxes.

_CHUNK = 16_384
_COMMENT_OR_TAG = re.compile(rb"<!--.*?(?:-->|\Z)|<([A-Za-z_][\w.:-]*)", re.DOTALL)


def root_tag(path: Path) -> str | None:
    """Returns the name of an .xml file's outermost element in lower case, if it has one.

    The file is not parsed, so that a damaged one still gets to the reader that can explain it.
    """
    if path.suffix.lower() != ".xml" or not path.is_file():
        return None
    try:
        with open(path, "rb") as file:
            start = file.read(_CHUNK).replace(b"\0", b"")  # UTF-16 pads each letter with these.
    except OSError:
        return None
    tags = (match[1] for match in _COMMENT_OR_TAG.finditer(start) if match[1])
    return next((tag.decode().lower() for tag in tags), None)


def read_elements(path: Path) -> Iterator[tuple[int, Element]]:
    """Yields each child of the outermost element, whole, with the number of its first line.

    Only a few are held at a time. The names of tags and attributes are put in lower case.

    Raises:
        InputError: if the file is not XML, declares entities, or is nested too deeply.
    """
    parser = _Parser(forbid_dtd=True)
    records = _Records(parser)
    parser.setContentHandler(records)
    with open_text(path) as file, located(path):
        text, held = file.read(_CHUNK).lstrip(), 0
        if not text:
            raise InputError("is empty")
        try:
            while text:
                parser.feed(text)
                held = 0 if records.finished else held + len(text)
                check_record_size(held)
                yield from records.take()
                # Growing chunks keep a long value from being scanned over and over.
                text = file.read(_CHUNK + held // 4)
            parser.close()
        except SAXParseException as error:
            line = error.getLineNumber()
            raise InputError(f"invalid XML at line {line}: {error.getMessage()}") from None
        yield from records.take()


def text_of(element: Element, path: str) -> str:
    """Returns the stripped text of the element at `path`, such as "size/width", or else ""."""
    return (element.findtext(path) or "").strip()


class _Parser(DefusedExpatParser):
    """Refuses any <!DOCTYPE> but a bare one, which only names the outermost element."""

    def defused_start_doctype_decl(
        self, name: str, sysid: str | None, pubid: str | None, has_internal_subset: bool
    ) -> None:
        # Not only entities multiply a few bytes: so does the default value of an attribute.
        if sysid or has_internal_subset:
            raise InputError(
                "has a <!DOCTYPE> that can declare entities, which are not read; remove it"
            )


class _Records(ContentHandler):
    """Builds an `Element` of each child of the outermost element."""

    def __init__(self, parser: _Parser) -> None:
        super().__init__()
        self.finished: list[tuple[int, Element]] = []
        self._parser, self._builder = parser, TreeBuilder()
        self._depth = self._size = self._line = 0

    def take(self) -> list[tuple[int, Element]]:
        """Returns the elements that were finished since the last call."""
        finished, self.finished = self.finished, []
        return finished

    def startElement(self, name: str, attrs: Any) -> None:
        self._depth += 1
        if self._depth == 2:
            self._builder, self._size, self._line = TreeBuilder(), 0, self._parser.getLineNumber()
        if self._depth >= 2:
            self._size += 1
            check_limit(self._depth, MAX_DEPTH, "or more levels of nesting")
            check_limit(self._size, MAX_ELEMENTS_PER_RECORD, "or more elements in one record")
            self._builder.start(name.lower(), {key.lower(): text for key, text in attrs.items()})

    def characters(self, content: str) -> None:
        if self._depth >= 2:
            self._builder.data(content)

    def endElement(self, name: str) -> None:
        if self._depth >= 2:
            element = self._builder.end(name.lower())
            if self._depth == 2:
                self.finished.append((self._line, element))
        self._depth -= 1
