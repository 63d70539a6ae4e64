"""Open a saved model of any kind."""

from typing import Any

import dwsl
from dwsl.errors import InputError
from dwsl.estimators.base import Estimator
from dwsl.io.models import load_model


def load(path: Any) -> Any:
    """The estimator that ``save`` wrote at a path or URL."""
    return load_model(path, _estimator_named)


def _estimator_named(name: str) -> type[Estimator]:
    cls = getattr(dwsl, name) if name in dwsl.__all__ else None
    if not (isinstance(cls, type) and issubclass(cls, Estimator)):
        raise InputError(f"dwsl {dwsl.__version__} has no estimator {name!r}")
    return cls
