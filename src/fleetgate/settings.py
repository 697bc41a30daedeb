"""The base of every group of config keys."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, validate_default=True
    )


def key(default: Any, description: str, **limits: Any) -> Any:
    """A key whose default is the method's own constant, or that is no part of the method."""
    return Field(default, description=description, **limits)


def chosen(default: Any, description: str, **limits: Any) -> Any:
    """A key that the method leaves open, with our default."""
    return Field(default, description=f"{description} [chosen]", **limits)
