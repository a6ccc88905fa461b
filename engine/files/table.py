"""Delimited tables as people save them: any separator, decimal commas, title lines and empty rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from engine.arrays import Bools, Floats, Ints
from engine.errors import UserError
from engine.export.cells import unescape
from engine.files.text import Text
from engine.threads import mapped

SEPARATORS = "\t;,|"
MAX_ID_CHARS = 512
_NO_NUMBER = ["", ".", "-", "na", "n/a", "#n/a", "null", "none", "nan", "-nan(ind)"]
_ONE_MARK = "Save the file with one decimal mark and no thousands separators."
_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 may be a decimal or a count
_TOTAL = re.compile(rf'[ "{SEPARATORS}]*(grand total|totals?|sum):?[ "]*[{SEPARATORS}]', re.IGNORECASE)


def key(name: str) -> str:
    """The form in which column names are compared: `Gaze point X [px]` is `gaze_point_x_px`."""
    return re.sub(r"[\W_]+", "_", name.casefold().replace("μ", "u")).strip("_")


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator), [])
    except csv.Error:
        return []


def headers(text: Text) -> Iterator["Table"]:
    """Each way in which one of the first lines could be the header of a table, in order."""
    lines = text.head()
    for number, line in enumerate(lines, 1):
        for separator in SEPARATORS:
            if separator in line:
                names = _cells(line, separator)
                # Some programs end only the header, or only the rows, with a separator.
                below = (_cells(r, separator) for r in lines[number:] if r.strip(" " + SEPARATORS))
                row, *more = list(islice(below, 5)) or [names]
                while len(names) > max(map(len, [row, *more])) and not names[-1].strip():
                    names.pop()
                if not "".join(row[len(names) :]).strip():
                    names += [""] * (len(row) - len(names))
                yield Table(text, names, separator, number)


class Table:
    """The rows below line `header_line`. Columns go by their `key`."""

    def __init__(self, text: Text, names: list[str], separator: str, header_line: int) -> None:
        self.text, self.names, self.separator, self.header_line = text, names, separator, header_line
        self.keys = [key(name) for name in names]
        self.decimal_commas = False  # until one is read
        self.short_rows = False  # whether the format leaves out the empty cells at the end of a row
        self.file_names: set[str] = set()  # columns of paths, whose ids leave out the folders

    def has(self, *columns: str) -> bool:
        return all(column in self.keys for column in columns)

    def find(self, *patterns: str) -> str | None:
        """The column that matches the earliest possible of these regular expressions."""
        return next((k for pattern in patterns for k in self.keys if re.fullmatch(pattern, k)), None)

    def need(self, name: str, *patterns: str) -> str:
        """Like `find`, for a column that users know as `name`."""
        if column := self.find(key(name), *patterns):
            return column
        raise self.text.error(f"the header has no column `{name}`. Add or export it.", self.header_line)

    def stated(self, name: str) -> str:
        """The value in a line above the header, such as `## Subject: P01`."""
        pattern = rf'[#" ]*{re.escape(name)} ?:(.*)'
        found = (re.match(pattern, line, re.IGNORECASE) for line in self.text.head()[: self.header_line])
        return next((each[1].strip(' "' + SEPARATORS) for each in found if each), "")

    def name(self, column: str) -> str:
        return self.names[self.keys.index(column)].strip()

    def chunks(self, columns: Iterable[str | None], numeric: Sequence[str] = ()) -> Iterator["Chunk"]:
        """The rows that have something in any of `columns`, a block at a time.

        Those among them that are only read as numbers are parsed faster if they are named as `numeric`.
        """
        wanted = list(dict.fromkeys(filter(None, columns)))
        for column in wanted:
            if self.keys.count(column) > 1:
                problem = f"two columns are called `{self.name(column)}`. Remove or rename one."
                raise self.text.error(problem, self.header_line)

        def parse(block: tuple[int, str]) -> tuple[tuple[int, str], Chunk]:
            with suppress(UserError):  # as text, the cells are either understood or their fault is named
                if numeric and not self.decimal_commas:
                    return block, self._parse(*block, wanted, numeric)
            return block, self._parse(*block, wanted)

        # The first block goes without threads, for it is often all that there is or that is wanted.
        blocks = self._blocks()
        for block, chunk in chain(map(parse, islice(blocks, 1)), mapped(parse, blocks, threads=2)):
            if self.decimal_commas and any(cells.type != pa.string() for cells in chunk.cells.values()):
                chunk = self._parse(*block, wanted)  # its points may mark thousands after all
            if len(chunk):
                yield chunk

    def _blocks(self) -> Iterator[tuple[int, str]]:
        blocks = self.text.blocks(self.header_line)
        for line, block in blocks:
            if '"' in block and block.count('"') % 2:  # a quoted cell with a line break may straddle blocks
                block += next(blocks, (0, ""))[1]
            above, newline, last = block.rstrip(' "\n' + SEPARATORS).rpartition("\n")
            if _TOTAL.match(last):
                raise self.text.error("this row is a total. Delete it.", line + above.count("\n") + len(newline))
            yield line, block

    def _parse(self, line: int, block: str, wanted: list[str], numeric: Sequence[str] = ()) -> "Chunk":
        blank: list[int] = []
        ragged: list[pa.csv.InvalidRow] = []
        mended: dict[str, str] = {}

        def judge(row: pa.csv.InvalidRow) -> str:
            if row.text.strip(' "\x1a' + SEPARATORS) and not row.text.startswith("#"):
                if (whole := self._mended(row.text, row.expected_columns - row.actual_columns)) is None:
                    ragged.append(row)
                    return "error"
                mended[row.text] = whole
            blank.append(row.number - 1)
            return "skip"

        data = block.encode()
        names = [k if k in wanted else f" {i}" for i, k in enumerate(self.keys)]
        try:
            cells = pa.csv.read_csv(
                pa.BufferReader(data),
                pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pa.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False, invalid_row_handler=judge),
                pa.csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()) | dict.fromkeys(numeric, pa.float64()),
                    include_columns=wanted,
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            if not ragged:
                raise self.text.error("the rows from here on are not a table.", line) from None
            raise self.text.error(
                f"this row has {ragged[0].actual_columns} cells and the header has {len(names)}. Mend or "
                "delete it; a cell that holds the separator, such as a decimal comma, needs quotes.",
                line + ragged[0].number - 1,
            ) from None
        if mended:
            return self._parse(line, "\n".join(mended.get(row, row) for row in block.split("\n")), wanted, numeric)
        lines = np.arange(line, line + len(cells) + len(blank))
        arrays = {k: cells[k].chunk(0) if cells[k].num_chunks == 1 else cells[k].combine_chunks() for k in wanted}
        chunk = Chunk(self, arrays, np.delete(lines, blank) if blank else lines, block)
        if all(column.null_count for column in chunk.cells.values()):
            chunk = chunk.where(_mask(reduce(pc.or_, map(pc.is_valid, chunk.cells.values()))))
        chunk.floats = {column: _floats(array) for column, array in chunk.cells.items()}  # while still in a thread
        return chunk

    def _mended(self, row: str, missing: int) -> str | None:
        """With as many cells as the header, if only empty ones at its end make the difference."""
        if "\n" in row or row.count('"') % 2:
            return None
        if missing > 0:
            return row + self.separator * missing if self.short_rows or not "".join(self.names[-missing:]) else None
        # Among commas, one cell too many may be a decimal comma.
        extra = re.search(rf'(?:{re.escape(self.separator)}(?:"")?){{{-missing}}}$', row)
        return row[: extra.start()] if extra and self.separator != "," else None


def _floats(cells: pa.Array) -> Floats | None:
    """None unless each cell is empty or a number as programs write it."""
    try:
        cells[:64].cast(pa.float64())  # failing costs time for each cell, so fail early
        values: Floats = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return values


def _mask(array: pa.Array) -> Bools:
    mask: Bools = array.fill_null(False).to_numpy(zero_copy_only=False)
    return mask


class Chunk:
    """Some rows of a table, still as text but for `numeric` columns."""

    def __init__(self, table: Table, cells: dict[str, pa.Array], lines: Ints, block: str) -> None:
        self.table, self.cells, self.lines, self._block = table, cells, lines, block
        self.floats: dict[str, Floats | None] = {}  # what `_floats` gave, where that is known

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, keep: Bools) -> "Chunk":
        cells = {column: array.filter(pa.array(keep)) for column, array in self.cells.items()}
        chunk = Chunk(self.table, cells, self.lines[keep], self._block)
        chunk.floats = {column: values[keep] for column, values in self.floats.items() if values is not None}
        return chunk

    def holding(self, cells: dict[str, pa.Array]) -> "Chunk":
        return Chunk(self.table, cells, self.lines, self._block)

    def after(self, earlier: "Chunk | None") -> "Chunk":
        if earlier is None:
            return self
        cells = {column: pa.concat_arrays([earlier.cells[column], own]) for column, own in self.cells.items()}
        return Chunk(self.table, cells, np.append(earlier.lines, self.lines), self._block)

    def error(self, column: str, row: int, problem: str) -> UserError:
        value = self.cells[column][row].as_py()
        found = repr(str(value)[:24]) if value else "empty"
        return self.table.text.error(f"`{self.table.name(column)}` is {found}, {problem}", self.lines[row])

    def check(self, column: str, good: Bools, problem: str) -> None:
        if not good.all():
            raise self.error(column, int(good.argmin()), problem)

    def matches(self, column: str, pattern: str) -> Bools:
        """Which cells match as a whole, in any letter case."""
        cells = self.cells[column].fill_null("")
        return _mask(pc.match_substring_regex(cells, rf"^\s*(?:{pattern})\s*$", ignore_case=True))

    def ids(self, column: str | None, absent: str = "") -> pa.Array:
        """Text, verbatim but for surrounding spaces; `absent` in every row if there is no such column."""
        if column is None:
            return pa.repeat(absent, len(self))
        cells = pc.utf8_trim_whitespace(self.cells[column].fill_null(""))
        # The value stays out of these messages: an id may be a patient's name.
        for bad, problem in (
            (pc.match_substring(cells, "\ufffd"), "is not UTF-8 text. Save the file as UTF-8."),
            (pc.match_substring(cells, "\n"), "holds a line break. Look for a stray quote."),
            (pc.greater(pc.utf8_length(cells), MAX_ID_CHARS), f"has over {MAX_ID_CHARS} characters."),
        ):
            if (rows := _mask(bad)).any():
                raise self.table.text.error(f"`{self.table.name(column)}` {problem}", self.lines[rows.argmax()])
        if column in self.table.file_names:
            cells = pc.replace_substring_regex(cells, r"^.*[/\\]", "")
        if pc.any(pc.match_substring(cells, "'")).as_py():  # how exports keep formulas out of spreadsheets
            return pa.array(map(unescape, cells.to_pylist()), pa.string())
        return cells

    def numbers(self, column: str, required: bool = False) -> Floats:
        """A writable array, with NaN for cells that hold no finite number unless they are `required` to."""
        values = self.floats[column] if column in self.floats else _floats(self.cells[column])
        if values is None:
            values = self._spelled_numbers(column).to_numpy(zero_copy_only=False)
        elif self.table.decimal_commas and pc.any(pc.match_substring(self.cells[column], ".")).as_py():
            self.check(column, ~self.matches(column, _THOUSANDS), f"in a file with decimal commas. {_ONE_MARK}")
        finite = np.abs(values) < 1e30  # EyeLink and others write the largest float for "missing"
        if required:
            self.check(column, finite, "where a number is needed. Fill it in or delete the row.")
        return np.where(finite, values, np.nan)

    def optional(self, column: str | None) -> Floats:
        return self.numbers(column) if column else np.full(len(self), np.nan)

    def answers(self, column: str | None) -> Floats:
        """A reader's: 0, 1, or NaN for none."""
        if column is None:
            return np.full(len(self), np.nan)
        yes, no = self.matches(column, r"1([.,]0*)?(e\+?0+)?|true"), self.matches(column, r"0([.,]0*)?(e\+?0+)?|false")
        none = self.matches(column, "|".join(map(re.escape, _NO_NUMBER)))
        self.check(column, yes | no | none, "but must be 0, 1 or empty.")
        return np.where(none, np.nan, yes)

    def points(self, *columns: str) -> Floats:
        """(n, eyes, 2), from the x and y columns of each eye."""
        return np.stack([self.numbers(column) for column in columns], axis=1).reshape(-1, len(columns) // 2, 2)

    def _spelled_numbers(self, column: str) -> pa.Array:
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(self.cells[column]))
        cells = pc.if_else(pc.is_in(cells, pa.array(_NO_NUMBER)), None, pc.replace_substring(cells, "−", "-"))
        if (commas := _mask(pc.match_substring(cells, ","))).any():
            points = _mask(pc.match_substring(cells, "."))
            self.check(column, ~points, f"in a column that also has commas. {_ONE_MARK}")
            if not self._has_decimal_commas():
                self.check(column, ~commas, f"whose comma may mark decimals or thousands. {_ONE_MARK}")
            cells, self.table.decimal_commas = pc.replace_substring(cells, ",", "."), True
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            good = pc.match_substring_regex(cells, r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)$")
            row = int(_mask(pc.invert(good)).argmax())
            raise self.error(column, row, "which is not a number. Correct it or leave it empty.") from None

    def _has_decimal_commas(self) -> bool:
        if self.table.decimal_commas or self.table.separator == ";":
            return True
        edge = '"' if self.table.separator == "," else f'"{self.table.separator} \n'
        certain = rf"(?:^|[{edge}])(?!{_THOUSANDS}(?:[{edge}]|$))[-+]?\d+,\d+(?:[{edge}]|$)"
        return re.search(certain, self._block) is not None


def runs(n: int, *columns: pa.Array | Floats | Ints) -> Iterator[slice]:
    """The stretches of `n` rows over which no column changes. NaN equals NaN."""
    changes = np.zeros(max(n - 1, 0), bool)
    for column in columns:
        if isinstance(column, np.ndarray):
            changes |= (column[1:] != column[:-1]) & ~(np.isnan(column[1:]) & np.isnan(column[:-1]))
        elif n:
            changes |= _mask(pc.not_equal(column[1:], column[:-1]))
    return (slice(a, b) for a, b in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), n]) if a < b)


def table_with(path: Path, *columns: str) -> Table:
    text = Text(path)
    for table in headers(text):
        if table.has(*columns):
            return table
    raise text.error(f"found no header with the columns {', '.join(columns)}. Add it, and save as UTF-8.")
