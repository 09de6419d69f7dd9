"""The file that says which heads of a model to read, and how well each statistic then did."""

import os
from pathlib import Path

import msgspec
from platformdirs import user_state_path

from gistline.adapters.text_files import InputError, read_lines
from gistline.policies.qrae import Statistic

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("calibrations")
Head = tuple[int, int]
"""Layer and head."""


class Validated(msgspec.Struct):
    heads: list[Head]
    auroc: float
    gold_kept_at_half: float


class _Versioned(msgspec.Struct):
    version: int


class Calibration(_Versioned):
    model: str
    fingerprint: str
    source: str
    questions_to_choose: int
    questions_to_validate: int
    statistics: dict[Statistic, Validated]

    @property
    def best(self) -> Statistic:
        return max(self.statistics, key=lambda name: self.statistics[name].auroc)

    def quality(self, statistic: Statistic) -> float:
        """BM25 would carry any model past the floor, so the attention must pass it alone too."""
        parts: tuple[Statistic, ...] = (statistic, "mass") if statistic == "mass+bm25" else (statistic,)
        return min(self.statistics[part].auroc if part in self.statistics else 0 for part in parts)

    def save(self, path: Path) -> None:
        unfinished = path.with_name(f"{path.name}.{os.getpid()}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=0) + b"\n")
            unfinished.replace(path)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}") from None


def read_calibration(path: Path) -> Calibration:
    text = "".join(read_lines(path))
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) > FORMAT_VERSION:
            raise InputError(f"{path}: format {version} is from a newer gistline")
        calibration = msgspec.json.decode(text, type=Calibration)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: not a file from `gistline calibrate`: {error}") from None
    if not calibration.statistics or not all(found.heads for found in calibration.statistics.values()):
        raise InputError(f"{path}: it names no heads")
    return calibration


def saved_path(fingerprint: str) -> Path:
    return user_state_path("gistline") / "calibrations" / f"{fingerprint}.json"


def find_calibration(fingerprint: str) -> Calibration | None:
    """The user's own for these weights, else a shipped one."""
    if (own := saved_path(fingerprint)).exists():
        return read_calibration(own)
    shipped = map(read_calibration, sorted(SHIPPED.glob("*.json")))
    return next((calibration for calibration in shipped if calibration.fingerprint == fingerprint), None)
