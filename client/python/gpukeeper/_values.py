"""Sizes, durations and names, written as for the command line."""

import datetime
import re
from collections.abc import Iterable
from decimal import Decimal

from gpukeeper.errors import InvalidArgument

Size = int | str
"""Bytes, or text such as "8GiB"."""
Duration = float | str | datetime.timedelta
"""Seconds, or text such as "1h30m"."""
Gpu = int | str
"""An index as nvidia-smi shows it on the host, a UUID, or a resource name."""

NO_LIMIT = 2**64 - 1
_SMALLEST_CONTEXT = 64 << 20
_LONGEST_SECONDS = 10 * 365 * 86400
_QUANTITY = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*([a-z]*)\s*"
_BYTES = {"": 1, "b": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtpe", 1)
    for suffix, base in (("i", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS = {
    unit: seconds
    for units, seconds in {
        "ms": 0.001,
        "s sec second seconds": 1,
        "m min minute minutes": 60,
        "h hour hours": 3600,
        "d day days": 86400,
    }.items()
    for unit in units.split()
}


def parse_size(size: Size) -> int:
    """The bytes of a job's memory. A bare number that is too small for that is refused."""
    found = re.fullmatch(_QUANTITY, str(size).strip().lower())
    number, unit = found.groups() if found else ("0", "?")
    if unit not in _BYTES and unit + "ib" in _BYTES:
        raise InvalidArgument(
            f"{size!r} is ambiguous: write {unit.upper()}iB for powers of 1024, or "
            f"{unit.upper()}B for powers of 1000."
        )
    if unit not in _BYTES:
        raise InvalidArgument(f"{size!r} is not a size such as '512MiB', '1.5GiB' or '8GB'.")
    count: int = round(Decimal(number) * _BYTES[unit])
    if not unit and count < _SMALLEST_CONTEXT:
        likely = f"{number}{'GiB' if count < 512 else 'MiB'}"
        raise InvalidArgument(
            f"{size!r} has no unit, and as bytes is too small for a CUDA context. Did you mean "
            f"{likely!r}?"
        )
    if count > NO_LIMIT:
        raise InvalidArgument(f"{size!r} is too large.")
    return count


def parse_limit(limit: Size | None) -> int | None:
    if limit is None:
        return None
    return NO_LIMIT if str(limit).strip().lower() == "none" else parse_size(limit)


def parse_count(gpus: int) -> int:
    if not isinstance(gpus, int) or not 0 < gpus < 2**32:
        raise InvalidArgument(f"gpus is how many GPUs, such as 2, but is {gpus!r}.")
    return gpus


def parse_duration(duration: Duration) -> float:
    """Its seconds, and ten years at most."""
    if isinstance(duration, str):
        text = duration.strip().lower()
        parts = re.findall(_QUANTITY, text)
        if (
            not parts
            or re.sub(_QUANTITY, "", text)
            or any(unit not in _SECONDS for _, unit in parts)
        ):
            raise InvalidArgument(
                f"{duration!r} is not a duration with units, such as '90s', '5m' or '1h30m'."
            )
        duration = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    seconds = duration.total_seconds() if isinstance(duration, datetime.timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
        raise InvalidArgument(f"{duration!r} is not a duration, such as '10m' or 0.")
    return min(seconds, _LONGEST_SECONDS)


def to_timedelta(duration: Duration) -> datetime.timedelta:
    return datetime.timedelta(seconds=parse_duration(duration))


def parse_list(items: Iterable[int | str] | int | str) -> list[str]:
    """Text may have commas or spaces between its items."""
    whole = str(items) if isinstance(items, int | str) else ",".join(map(str, items))
    return re.findall(r"[^,\s]+", whole)


def resource_name(collection: str, given: int | str) -> str:
    return f"{collection}/{str(given).strip().removeprefix(collection + '/')}"
