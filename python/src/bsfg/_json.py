"""JSON in which numbers keep the digits that they were written with."""

import json
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

# Python refuses to convert longer integers.
_INTEGER_DIGITS_MAX = 4000


class Number(Decimal):
    """A JSON number that is no plain integer. It is written again exactly as it was read.

    One whose exponent no `Decimal` can hold counts as infinite, or as zero.
    """

    text: str

    def __new__(cls, text: str) -> "Number":
        try:
            number = super().__new__(cls, text)
        except InvalidOperation:
            number = super().__new__(cls, str(float(text)))
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.text


def _integer(text: str) -> int | Number:
    return Number(text) if text == "-0" or len(text) > _INTEGER_DIGITS_MAX else int(text)


def loads(text: str | bytes) -> Any:
    """Reads JSON, such as a line that `bsfg` has printed."""
    return json.loads(text, parse_float=Number, parse_int=_integer)


def dumps(value: Any) -> str:
    """Writes JSON on one line. A `Decimal` becomes a number with the same digits."""
    if isinstance(value, Decimal):
        if not value.is_finite() and not isinstance(value, Number):
            raise ValueError(f"JSON has no {value}")
        return str(value)
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("the keys of a JSON object are text")
        return "{" + ",".join(f"{dumps(key)}:{dumps(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(dumps, value)) + "]"
    return json.dumps(value, allow_nan=False, ensure_ascii=False)
