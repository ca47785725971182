"""Appends and consumes facts through a BSFG gateway, over its socket or over mutual TLS.

Outages, gaps and takeovers are logged as warnings, under the name `bsfg`.
"""

from ._errors import Error, RefusedError, UnavailableError
from ._facts import Appended, Fact, Gap, answer
from ._gateway import Gateway
from ._json import Number, dumps, loads

__all__ = [
    "Appended",
    "Error",
    "Fact",
    "Gap",
    "Gateway",
    "Number",
    "RefusedError",
    "UnavailableError",
    "answer",
    "dumps",
    "loads",
]
