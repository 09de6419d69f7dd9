"""The `audit` section of the config."""

from platformdirs import user_state_path
from pydantic import Field, ValidatorFunctionWrapHandler, field_validator

from gistline.policies.options import LocalPath, Options
from gistline.proxy.reporting.logs import STANDARD_STREAM


class AuditConfig(Options):
    path: LocalPath = Field(
        default_factory=lambda: user_state_path("gistline") / "audit.jsonl",
        description='The log, or `"-"` for standard output.',
    )
    bodies: bool = Field(False, description="Also log each request as received and as sent.")
    rotate_megabytes: float = Field(100, gt=0, description="At this size the log is renamed and a new one is begun.")
    keep_files: int | None = Field(None, ge=0, description="Older rotated files are deleted. Default: all are kept.")
    keep_days: float | None = Field(None, gt=0, description="Rotated files this old are deleted. Default: none is.")
    console: bool = Field(True, description="`serve` prints a line for each request to standard error.")

    @field_validator("path", mode="wrap")
    @classmethod
    def _dash_is_no_file(cls, value: object, as_path: ValidatorFunctionWrapHandler) -> object:
        return STANDARD_STREAM if str(value) == "-" else as_path(value)
