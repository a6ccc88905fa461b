"""Text that stays text in a spreadsheet, and the way back."""

import re

# Where a cell may start, also for a spreadsheet that splits at semicolons or tabs, and what a formula
# starts with. Apostrophes already in front of one get another, so that escaping can be undone exactly.
_START = r"(?:^|(?<=[;\t\r\n]))"
_FORMULA = r"""(?=[' "]*[=+\-@＝＋－＠\t\r\n])"""
_UNSAFE, _ESCAPED = re.compile(_START + _FORMULA), re.compile(_START + "'" + _FORMULA)


def escape(text: str) -> str:
    return _UNSAFE.sub("'", text)


def unescape(text: str) -> str:
    return _ESCAPED.sub("", text)
