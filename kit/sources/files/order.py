"""What files' names say about which is the newer one."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial

from kit.sources.storage import name_order

_YEAR = r"(?:19|20)\d\d"
_MONTHS = (
    *("jan(uary)?", "feb(ruary)?", "mar(ch)?", "apr(il)?", "may", "june?", "july?", "aug(ust)?"),
    *("sep(t|tember)?", "oct(ober)?", "nov(ember)?", "dec(ember)?"),
)

Age = tuple[int, ...]  # a higher one is newer


def are_numbered(one: str, other: str) -> bool:
    """Whether two names differ only in a counter, or in a date that starts with its year."""
    if re.sub(r"\d+", "0", one) != re.sub(r"\d+", "0", other):
        return False
    numbers = re.findall(r"\d+", one)
    differ = [at for at, number in enumerate(re.findall(r"\d+", other)) if number != numbers[at]] or [0]
    has_year = any(re.match(rf"{_YEAR}(0[1-9]|1[0-2]|$)", number) for number in numbers[: differ[0] + 1])
    return has_year or (len(differ) == 1 and len(numbers[differ[0]].lstrip("0")) < 6)


def contrary_ages(names: Collection[str]) -> Iterator[dict[str, Age]]:
    """Each way to read all the names as dates, or as a browser's copies, that sorts them differently."""
    ways: list[Callable[[str], Age | None]] = [
        *(partial(_year_last, day_first=day_first) for day_first in (True, False)),
        *(_named_month, _copy_number),
    ]
    for way in ways:
        ages = {name: age for name in sorted(names, key=name_order) if (age := way(name))}
        if len(ages) == len(names) and list(ages.values()) != sorted(ages.values()):
            yield ages


def _year_last(name: str, day_first: bool) -> Age | None:
    found = re.search(rf"(?<!\d)(\d\d?)[-_. ](\d\d?)[-_. ]({_YEAR})(?!\d)", name)
    if not (found := found or re.search(rf"(?<!\d)(\d\d)(\d\d)({_YEAR})(?!\d)", name)):
        return None
    first, second, year = map(int, found.groups())
    day, month = (first, second) if day_first else (second, first)
    return (year, month, day) if month <= 12 and day <= 31 else None


def _named_month(name: str) -> Age | None:
    for month, spelt in enumerate(_MONTHS, 1):
        if re.search(rf"(?i)(?<![a-z]){spelt}(?![a-z])", name):
            numbers = re.findall(r"\d+", name)
            years = [number for number in numbers if re.fullmatch(_YEAR, number)] or ["0"]
            return (int(years[-1]), month, *(int(number) for number in numbers if number not in years))
    return None


def _copy_number(name: str) -> Age:
    found = re.search(r"\((\d+)\)\.", name)
    return (int(found[1]) if found else 0,)
