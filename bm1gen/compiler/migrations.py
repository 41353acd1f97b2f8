"""Migrations of design.json from earlier formats. Each operates on built-in types."""

from typing import Any

Document = dict[str, Any]


def _migrate_from_1(document: Document) -> Document:
    """Format 2 has a result for each of several sets of readings, so each result names its own set."""
    rest = {key: value for key, value in document.items() if key != "checked_on"}
    return rest | {"accuracy": document["accuracy"] | {"name": document["checked_on"]}}


def _migrate_from_2(document: Document) -> Document:
    """Format 3 stores how long a clipped reading flags later steps. Without that, the exact filter decides."""
    return document | {"clip_hold": None}


_MIGRATIONS = {1: _migrate_from_1, 2: _migrate_from_2}
FORMAT = len(_MIGRATIONS) + 1


def migrate_document(document: Document) -> Document:
    for version in range(document["format"], FORMAT):
        document = _MIGRATIONS[version](document) | {"format": version + 1}
    return document
