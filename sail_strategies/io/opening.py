"""Open one file: decompress it, decode it, and choose the reader of its format from its content."""

import io
import json
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, compress, count, islice
from pathlib import Path
from typing import Any

from xopen import xopen

from .blocks import BadLineHandler, Block, ReadContext
from .errors import InputError
from .formats.arff import read_arff
from .formats.delimited import read_delimited
from .formats.json_rows import read_json_document, read_json_lines
from .formats.libsvm import LIBSVM_LABEL_PATTERN, LIBSVM_ROW_PATTERN, read_libsvm
from .formats.parquet import read_parquet
from .formats.workbook import read_workbook

STANDARD_INPUT = "-"
JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
LIBSVM_SUFFIXES = {".libsvm", ".svm"}
ZIP_SIGNATURE = b"PK\x03\x04"
XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
PARQUET_SIGNATURE = b"PAR1"
SIGNATURE_BYTES = 64
MAX_BAD_FIRST_LINES = 5
"""Lines that are searched for a JSON object if bad lines are skipped."""
MAX_BARE_LABELS = 1000
"""Leading lines with one number each, after which a LIBSVM row is still expected."""


def read_file_blocks(path: str, context: ReadContext) -> Generator[Block]:
    """Yield the rows of the file at `path`, or of standard input for "-"."""
    with ExitStack() as stack:
        file: Any = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(Path(path).open("rb"))
        try:
            file = _decompress_file(file, stack)
            signature = file.peek(SIGNATURE_BYTES)[:SIGNATURE_BYTES]
            if signature.startswith((ZIP_SIGNATURE, XLS_SIGNATURE, PARQUET_SIGNATURE)):
                read_format = read_parquet if signature.startswith(PARQUET_SIGNATURE) else read_workbook
                yield from read_format(_make_seekable(file, stack), replace(context, is_live=False))
            else:
                suffixes = set(Path(path.lower()).suffixes[-2:])
                yield from _read_text_file(file, signature, suffixes, context)
        except Exception as error:
            # The decompressor that xopen uses, and so the class of its errors, depends on the platform.
            is_from_decompressor = re.search("zlib|zstd|zip|lzma", type(error).__module__)
            if is_from_decompressor or isinstance(error, EOFError | OSError):
                raise InputError(f"the file is damaged or cut short: {error}") from error
            raise


def _read_text_file(file: Any, signature: bytes, suffixes: set[str], context: ReadContext) -> Iterator[Block]:
    encoding = context.options.encoding or json.detect_encoding(signature)  # By its mark, or else UTF-8.
    if b"\0\0" in signature and not re.search("16|32", encoding) and not context.on_bad_line:
        raise InputError("this is neither text, Parquet nor a workbook. Save it as one of them.")
    decoded = io.TextIOWrapper(file, encoding, "surrogateescape" if context.on_bad_line else "strict")
    line_counter = count(1)
    lines: Iterator[str] = compress(decoded, line_counter)  # Keeps every line, and advances the counter.
    if context.on_bad_line:
        lines = _blank_undecodable_lines(lines, encoding, context.on_bad_line)
    first_line = (line.removeprefix("\ufeff") for line in islice(lines, 1))
    try:
        yield from _read_text_format(chain(first_line, lines), suffixes, context)
    except UnicodeError as error:
        valid_bytes = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        line_number = next(line_counter) + valid_bytes.count(b"\n")
        raise InputError(
            f"line {line_number} is not {encoding} text. Name the file's encoding "
            "with --encoding, such as cp1252 (Windows, Western Europe), cp1251 or shift_jis.",
            line_number,
        ) from None


def _blank_undecodable_lines(
    lines: Iterator[str], encoding: str, on_bad_line: BadLineHandler
) -> Iterator[str]:
    for line_number, line in enumerate(lines, 1):
        if not line.isascii() and re.search("[\udc80-\udcff]", line):
            on_bad_line(line_number, f"line {line_number} is not {encoding} text (see --encoding).", line)
            yield "\n"
        else:
            yield line


def _read_text_format(lines: Iterator[str], suffixes: set[str], context: ReadContext) -> Iterator[Block]:
    """Choose the format from the first line that is not blank, a comment or a bare LIBSVM label."""
    head: list[str] = []
    first_line = ""
    max_bare_labels = context.batch_size if context.is_live else MAX_BARE_LABELS
    for line in lines:
        head.append(line)
        first_line = line.strip()
        is_bare_label = len(head) <= max_bare_labels and LIBSVM_LABEL_PATTERN.fullmatch(first_line)
        if first_line and first_line[0] not in "%#" and not is_bare_label:
            break
    if context.on_bad_line and not first_line.startswith("{"):
        head += islice(lines, min(context.batch_size, MAX_BAD_FIRST_LINES))
        first_line = next((line.strip() for line in head if re.match(r'{\s*"', line)), first_line)

    # A nested object is a whole document if no line follows it. A pipe's next line is seldom awaited.
    nesting_regex = (
        rf'{{.*(\[\s*{{|"{re.escape(context.key_name)}"\s*:\s*\[)' if context.is_live else r"{.*[\[{]"
    )
    is_nested = re.match(nesting_regex, first_line) is not None
    next_lines = _take_through_next_text(lines) if is_nested else []
    is_lone_object = is_nested and not "".join(next_lines).strip() and ".jsonl" not in suffixes
    lines = chain(head, next_lines, lines)

    if first_line.lower().startswith("@relation"):
        return read_arff(lines, context)
    if LIBSVM_ROW_PATTERN.match(first_line) or suffixes & LIBSVM_SUFFIXES:
        return read_libsvm(lines, context)
    if is_lone_object or re.match(r"\[\s*([\[{]|]?$)|{$", first_line):
        return read_json_document(lines, context)
    if suffixes & JSON_SUFFIXES or re.match(r'\W*?\{\s*"', first_line):
        return read_json_lines(lines, context)
    return read_delimited(lines, context)


def _take_through_next_text(lines: Iterator[str]) -> list[str]:
    """Consume `lines` up to and including the first that is not blank."""
    taken = []
    for line in lines:
        taken.append(line)
        if line.strip():
            break
    return taken


def _decompress_file(file: Any, stack: ExitStack) -> Any:
    """Return the content of a compressed `file`, or the only member of a zip that is not a workbook."""
    if not hasattr(file, "peek"):
        file = io.BufferedReader(file)
    if file.peek(len(ZIP_SIGNATURE)).startswith(ZIP_SIGNATURE):
        file = _make_seekable(file, stack)
        archive = stack.enter_context(zipfile.ZipFile(file))
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        is_workbook = "[Content_Types].xml" in names or "content.xml" in names
        if is_workbook:
            file.seek(0)
            return file
        if len(names) != 1:
            raise InputError(f"this is an archive of {len(names)} files. Unpack it, and pass the directory.")
        file = stack.enter_context(archive.open(names[0]))
    return xopen(file, "rb", threads=0)


def _make_seekable(file: Any, stack: ExitStack) -> Any:
    """Copy a pipe or a compressed file to disk, for a format whose index is at its end."""
    if isinstance(getattr(file, "raw", None), io.FileIO) and file.seekable():
        return file
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy
