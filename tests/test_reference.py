"""Everything in the API reference documents its parameters and what it returns, and examples run."""

import doctest
import inspect
import re
import runpy
from enum import Enum
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = runpy.run_path(str(ROOT / "docs/reference.py"))["PACKAGES"]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("sail_strategies/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]
EXPORTS = {
    name: getattr(package, name) for package in map(import_module, PACKAGES) for name in package.__all__
}


def parse_sections(api_object):
    _, *titles_and_bodies = re.split(
        r"^([A-Z][\w ]+)\n-{3,}$", inspect.getdoc(api_object) or "", flags=re.MULTILINE
    )
    return dict(zip(titles_and_bodies[::2], titles_and_bodies[1::2], strict=True))


def parse_entry_names(section):
    """Read entries such as `a, b : int` and `**keywords`."""
    return set(re.findall(r"\w+", " ".join(re.findall(r"^[\w*][^:\n]*", section, re.MULTILINE))))


def find_documentation_gaps(name, api_object):
    if not inspect.getdoc(api_object):
        yield f"{name} has no docstring"
    if not callable(api_object) or (inspect.isclass(api_object) and issubclass(api_object, Enum | Exception)):
        return
    sections = parse_sections(api_object)
    signature = inspect.signature(api_object)
    # The fields of a record may be listed under Attributes.
    documented_names = parse_entry_names(sections.get("Parameters", "") + sections.get("Attributes", ""))
    missing = set(signature.parameters) - documented_names - {"self", "cls"}
    if missing:
        yield f"{name} does not describe {sorted(missing)} under Parameters"
    returns_value = not inspect.isclass(api_object) and signature.return_annotation not in (None, "None")
    if returns_value and not {"Returns", "Yields"} & set(sections):
        yield f"{name} has no Returns section"


def iterate_own_members(cls):
    """Yield the public methods and properties, without those inherited from other libraries."""
    for name, member in inspect.getmembers(
        cls, lambda attribute: callable(attribute) or isinstance(attribute, property)
    ):
        function = getattr(member, "fget", member)
        is_defined_in_package = inspect.isroutine(function) and "sail_strategies" in str(
            getattr(function, "__module__", "")
        )
        if is_defined_in_package and not name.startswith("_") and not re.fullmatch(r"set_\w+_request", name):
            yield name, member


@pytest.mark.parametrize("name", [name for name, api_object in EXPORTS.items() if callable(api_object)])
def test_a_public_name_is_documented(name):
    api_object = EXPORTS[name]
    gaps = list(find_documentation_gaps(name, api_object))
    for member_name, member in iterate_own_members(api_object) if inspect.isclass(api_object) else ():
        gaps += find_documentation_gaps(f"{name}.{member_name}", member)
    assert not gaps, "\n".join(gaps)


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_docstring_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(import_module(module), optionflags=flags, verbose=False)
    assert attempted and not failed


def test_missing_parameters_and_returns_sections_are_detected():
    def scale(rows, factor) -> list:
        """Scale rows.

        Parameters
        ----------
        rows : list
            Each is multiplied by factor.
        """

    assert list(find_documentation_gaps("scale", scale)) == [
        "scale does not describe ['factor'] under Parameters",
        "scale has no Returns section",
    ]
