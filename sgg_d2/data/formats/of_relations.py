"""Lists formats."""

from sgg_d2.data.formats.base import Format

FORMATS: tuple[Format, ...] = ()
FIRST: tuple[Format, ...] = ()
