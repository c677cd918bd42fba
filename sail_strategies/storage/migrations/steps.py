"""Runs the migration steps that a saved component needs."""

from collections.abc import Iterable, Mapping

from ..persistent import FORMAT_VERSION, ModelFileError, component
from . import format2, format3
from .plain import Plain


def needs_migration(versions: Mapping[str, int]) -> bool:
    """Return whether any of `versions`, by tag, is older than format 3.

    Raises `ModelFileError` if one is newer than the installed class. An old tag need not have a class any
    longer, since a conversion may replace its component.
    """
    for tag, version in versions.items():
        if version >= FORMAT_VERSION and version > component(tag).__saved__[1]:
            raise ModelFileError(
                f"component {tag!r} has version {version}, which is newer than this release reads. "
                "Upgrade sail-strategies."
            )
    return any(version < FORMAT_VERSION for version in versions.values())


def migrate_components(components: Iterable[Plain]) -> None:
    """Upgrade `components` in place. Each must come after the components that it refers to."""
    outdated = [plain for plain in components if needs_migration(plain.versions)]
    for plain in outdated:
        format2.upgrade_component(plain)
    for plain in outdated:
        format3.convert_component(plain)
        plain.versions = dict.fromkeys(plain.versions, FORMAT_VERSION)
