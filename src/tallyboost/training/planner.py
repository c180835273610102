"""Choosing the fastest schedule that keeps to a memory limit."""

from typing import Any


def plan_without_data(*arguments: Any) -> Any:
    raise NotImplementedError
