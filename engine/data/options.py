"""The options that settle what a file leaves open."""

import codecs
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from treadle.grammars.errors import UsageError, one_line
from treadle.grammars.instructions import Closed


class ReadOptions(Closed):
    """How to read a file. An option that does not apply to a kind of file has no effect on it."""

    header_row: int | None = Field(None, ge=0, description="The line of a table's header, or 0 if it has none.")
    delimiter: str | None = Field(None, description="The character between a table's cells, or `tab`.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark in a table's numbers.")
    sheet: str | None = Field(None, description="The one sheet of a workbook to read.")
    encoding: str | None = Field(None, description="The encoding of text files, if it is not UTF-8.")
    totals: Literal["keep", "drop"] | None = Field(None, description="What to do with rows of totals and subtotals.")
    allow_gaps: bool = Field(False, description="Read a document although some of its pages have no text.")

    @classmethod
    def of(cls, given: Mapping[str, Any] | None) -> Self:
        """The options that a user gave by name. Raises UsageError."""
        try:
            return cls.model_validate(given or {})
        except ValueError as error:
            raise UsageError(one_line(error)) from None

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", r"\t"):
            return "\t"
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n\0'):
            raise ValueError("it must be one character other than a quote or a line end, or `tab`")
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"there is no encoding {encoding!r}") from None
        return encoding and codecs.lookup(encoding).name
