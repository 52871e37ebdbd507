"""Compare records from CSV or JSON lines, with a tolerance for each field."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from firstfault.comparison.entries import Text
from firstfault.comparison.finding import Finding
from firstfault.comparison.records.matching import Record, Rule, Value
from firstfault.comparison.records.tally import SIDES, RecordType, overrule, tally
from firstfault.comparison.text.layout import counts_from
from firstfault.comparison.text.limits import printed_limits
from firstfault.comparison.text.numerals import Printing, is_whole, number_or_nan, plain
from firstfault.comparison.text.remarks import compare_the_rest, name_the_rest
from firstfault.comparison.text.sheet import Sheet, read_sheet
from firstfault.comparison.text.survey import Survey, survey
from firstfault.comparison.text.texts import column_names
from firstfault.comparison.tolerance import Tolerance
from firstfault.model.cause import Outcome
from firstfault.model.comparison import AppliedTolerance
from firstfault.model.errors import InputError
from firstfault.model.fault import Note
from firstfault.model.label import Label

JSON_LINES = (".jsonl", ".ndjson")
_MOST_RECORDS = 1_000_000
_SAMPLED = 1000
_LONGEST_INTEGER = 4000  # digits; Python refuses to convert many more


def compare_lists(
    expected: Text, actual: Text, fields: Mapping[str, str | float], tolerance: Tolerance, *, ignores_metadata: bool
) -> Finding:
    (ours, our_sheet), (theirs, their_sheet) = _read(expected), _read(actual)
    finding = _compare_records((ours, theirs), fields, tolerance)
    if our_sheet and their_sheet:
        compare_the_rest(finding, our_sheet, their_sheet, tolerance, ignores_metadata=ignores_metadata)
    elif found := our_sheet or their_sheet:
        name_the_rest(finding, found)
    return finding


def _compare_records(
    sides: tuple[list[Record], list[Record]], fields: Mapping[str, str | float], tolerance: Tolerance
) -> Finding:
    if not sides[0] and not sides[1]:
        return Finding(Outcome.INCONCLUSIVE, "neither list holds a record")
    names = list(dict.fromkeys(name for side in sides for record in side for name in record))
    given = dict(zip(column_names(list(fields)), fields.values(), strict=True))
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"no record has a field called {unknown[0]}", fix=f"the fields are {', '.join(names)}")
    rules = {
        name: _given_rule(name, given[name]) if name in given else _default_rule(name, sides, tolerance)
        for name in names
        if given.get(name) != "ignore"
    }
    if not rules:
        raise InputError("every field is ignored, so nothing is left to compare")
    kind = RecordType("record", sides, rules)
    finding = tally([kind], "record")
    overrule(finding, kind.duplicates())
    finding.comparison.tolerance = AppliedTolerance(rule="default" if tolerance.is_default and not given else "given")
    finding.evidence.append(Note(", ".join(f"{name} {rule}" for name, rule in rules.items()), Label.TOLERANCE))
    finding.warnings += _one_sided(list(rules), sides)
    finding.not_checked += [f"the field {name}" for name in names if name not in rules]
    return finding


def _one_sided(names: list[str], sides: tuple[list[Record], list[Record]]) -> list[Note]:
    return [
        Note(f"{side} has no field {name}; --field {name}=ignore leaves it out")
        for side, records in zip(SIDES, sides, strict=True)
        for name in names
        if records and not any(name in record for record in records)
    ]


def _given_rule(name: str, limit: str | float) -> Rule:
    text = "0" if limit == "exact" else str(limit).strip()
    amount = number_or_nan(text.removesuffix("%"))
    if not 0 <= amount < math.inf:
        raise InputError(f"{limit!r} is not a tolerance for the field {name}", fix="give 0.01, 1%, exact or ignore")
    return Rule(relative=amount / 100) if text.endswith("%") else Rule(absolute=amount)


def _default_rule(name: str, sides: tuple[list[Record], list[Record]], tolerance: Tolerance) -> Rule:
    columns = [[value for record in side if isinstance(value := record.get(name), int | float)] for side in sides]
    floats = [[value for value in column if isinstance(value, float)][:_SAMPLED] for column in columns]
    if not any(value % 1 for column in floats for value in column):
        return Rule()  # whole numbers, however they are spelled
    # Unordered values cannot be paired yet, so each side is set against itself: that leaves the relative part.
    values = np.array(floats[0] + floats[1])
    ours, theirs = (Printing.of(map(repr, column)) for column in floats)
    limits = printed_limits((values, ours), (values, theirs), tolerance)
    assert limits.format is not None
    return Rule(absolute=float(limits.atol), relative=float(limits.rtol) + limits.ulp * limits.format.epsilon)


def _read(text: Text) -> tuple[list[Record], Survey | None]:
    first = next((line.lstrip() for line in text.lines() if line.strip()), "")
    as_json = text.suffix in JSON_LINES or first.startswith(("{", "["))
    found = None if as_json else _surveyed(text)
    read = _from_json_lines(text) if as_json else _from_sheet(found.sheet) if found else ()
    records = list(islice(read, _MOST_RECORDS + 1))
    if len(records) > _MOST_RECORDS:
        raise InputError(
            f"{text.name} holds over {_MOST_RECORDS:,} records", fix="sort them, and compare them as arrays"
        )
    return records, found


def _surveyed(text: Text) -> Survey | None:
    """Survey a sheet of records. Its index is one more field, unless it only numbers the rows."""
    if (sheet := read_sheet(text)) is None:
        return None
    labels = [row[0] for row in sheet.sample]
    numbered = len(sheet.index) == 1 and (counts_from(0, labels) or counts_from(1, labels))
    found = survey(sheet)
    return found if numbered else replace(found, sheet=found.sheet.with_index_as_data())


def _from_sheet(sheet: Sheet) -> Iterator[Record]:
    header = column_names(sheet.header or [""] * len(sheet.columns))
    names = [name if name and header.count(name) == 1 else f"{name}{at + 1}" for at, name in enumerate(header)]
    for number, row in enumerate(sheet.rows(), 1):
        if len(row) != len(names):
            raise InputError(f"{sheet.text.name}: data row {number:,} has {len(row)} cells, not {len(names)}")
        yield {name: _cell(cell, sheet.decimal) for name, cell in zip(names, row, strict=True)}


def _cell(cell: str, decimal: str = ".") -> Value:
    numeral = plain(cell, decimal) if len(cell) < _LONGEST_INTEGER else None
    if numeral is None:
        text = cell.strip()
        return text.lower() if text.lower() in ("true", "false") else text or None
    return int(numeral) if is_whole(numeral) else float(numeral)


def _from_json_lines(text: Text) -> Iterator[Record]:
    first = next((line.strip() for line in text.lines() if line.strip()), "")
    one_array = first.startswith("[") and not first.endswith("]")  # laid out over many lines
    for number, line in enumerate(["".join(text.lines())] if one_array else text.lines(), 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line)  # unlike stricter parsers, it takes the NaN and Infinity that Python writes
            records = [_record(_flattened(item, "")) for item in (value if _is_list_of_objects(value) else [value])]
        except (ValueError, RecursionError) as error:
            problem, at = getattr(error, "msg", error), getattr(error, "lineno", 1) if one_array else number
            raise InputError(
                f"{text.name}: line {at:,} is not JSON: {problem}", fix="write one object a line"
            ) from error
        yield from records


def _record(fields: Iterable[tuple[str, Value]]) -> Record:
    """Names that come to the same, such as "t" and "T", are kept apart by a mark."""
    record: dict[str, Value] = {}
    for name, value in fields:
        key = column_names([name])[0]
        while key in record:
            key += "'"
        record[key] = value
    return record


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _flattened(value: Any, name: str) -> Iterator[tuple[str, Value]]:
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(item, f"{name}.{key}" if name else str(key))
    else:
        plain_value = _cell(str(value)) if isinstance(value, str | bool | dict | list) else value
        yield name or "value", plain_value
