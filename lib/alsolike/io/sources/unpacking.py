"""Files that Spark cannot read, or would read only in part, as plain ones that all executors see."""

import json
import logging
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from pyspark import SparkFiles

from alsolike.engine.checkpoints import FOLDER_SETTING
from alsolike.errors import InputError, suggest
from alsolike.io.files import Files, in_parallel
from alsolike.io.sources.folders import Folder, reading
from alsolike.io.sources.listing import DataFile, format_of, is_hidden
from alsolike.io.sources.structured import is_json_lines

logger = logging.getLogger(__name__)

Unpacked = tuple[Path, str | None, str]
"""A local file, its format, and its name in messages."""


def plain_files(folder: Folder, found: list[DataFile], form: str | None, member: str | None) -> list[DataFile]:
    """Each file as CSV, Parquet, JSON Lines or Delta. `form` overrides the file names, except for Delta."""
    for packing in ("zip", "workbook"):
        found = _unpacked(folder, found, [file.format == packing for file in found], member)
    known = {file.format for file in found} - {None}
    usual = known.pop() if len(known) == 1 and known != {"delta"} else None
    for number, file in enumerate(found):
        if file.format != "delta" and not file.converted:
            # A name without any suffix is taken to be like the others, and is refused later if the file is not.
            found[number] = replace(file, format=form or file.format or (None if Path(file.path).suffix else usual))
        if found[number].format in (None, "zip"):
            raise InputError(
                f"The name of {file.name} does not say CSV, Parquet or JSON. {file.remedy}, or set `format`."
            )
    whole = in_parallel(lambda file: file.format == "json" and not is_json_lines(folder, file), found)
    return _unpacked(folder, found, whole, None)


def _unpacked(folder: Folder, found: list[DataFile], chosen: list[bool], member: str | None) -> list[DataFile]:
    """Unpacks each chosen file to a scratch folder. Its parent folders' names are kept, as they may be columns."""
    if not any(chosen):
        return found
    scratch = Path(tempfile.mkdtemp(prefix="unpacked-", dir=SparkFiles.getRootDirectory()))
    is_shared = str(folder.spark.sparkContext.master).startswith("local")
    root = f"file:{scratch}" if is_shared else f"{folder.spark.conf.get(FOLDER_SETTING)}/{scratch.name}"
    plain = []
    for number, (file, is_packed) in enumerate(zip(found, chosen, strict=True)):
        if not is_packed:
            plain.append(file)
            continue
        above, _, name = file.path.removeprefix(f"{file.root}/").rpartition("/")
        (home := scratch / above / f"{number}-{re.sub('[=:]', '-', name)}").mkdir(parents=True)
        with reading(file):
            folder.files.download(file.path, local := home / "packed")
            if file.format == "zip":
                parts = list(_files_of(local, file, member))
            elif file.format == "workbook":
                parts = list(_sheets_of(local, file, None if file.original else member))
            else:
                parts = [_lines_of(local, file, str(folder.options.get("encoding", "UTF-8")))]
        local.unlink()
        for path, form, original in parts:
            place = f"{root}/{path.relative_to(scratch)}"
            plain.append(DataFile(place, path.stat().st_size, form, root, original, converted=file.format != "zip"))
    if not is_shared:
        Files(folder.spark).upload(scratch, root)
    return plain


def _files_of(local: Path, file: DataFile, member: str | None) -> Iterator[Unpacked]:
    def is_ignored(name: str) -> bool:
        return any(is_hidden(part) and not (part[0] == "_" and format_of(part)) for part in Path(name).parts)

    with zipfile.ZipFile(local) as archive:
        names = _chosen([name for name in archive.namelist() if name[-1] != "/" and not is_ignored(name)], member, file)
        _check_folders(archive.namelist(), names, file)
        if sum(archive.getinfo(name).file_size for name in names) > shutil.disk_usage(local).free:
            raise InputError(f"Unpacked, {file.name} is larger than the free space in spark.local.dir.")
        for name in names:
            path = Path(archive.extract(name, local.with_name("files")))
            yield path.rename(path.with_name(f"0-{path.name}")), format_of(name), f"{file.name}/{name}"  # never hidden


def _check_folders(everything: list[str], chosen: list[str], file: DataFile) -> None:
    for folder in sorted({found[0] for name in everything if (found := re.match(r"(.*?/)??_[^/=]*/", name))}):
        if folder.endswith("_delta_log/"):
            if any(
                name.startswith(folder.removesuffix("_delta_log/")) and format_of(name) == "parquet" for name in chosen
            ):
                raise InputError(f"{file.name} holds a Delta table, whose files include deleted rows. Unpack it.")
        elif folder != "__MACOSX/":
            logger.info("Skipping the folder %s/%s, as Spark does for a name with _ first", file.name, folder)


def _sheets_of(local: Path, file: DataFile, member: str | None) -> Iterator[Unpacked]:
    import pandas as pd  # slow to import, and most jobs need none

    sheets = pd.read_excel(local, None, header=None, dtype=object, keep_default_na=False, engine="calamine")
    for number, name in enumerate(_chosen([name for name in sheets if not sheets[name].empty], member, file)):
        path = local.with_name(f"sheet-{number + 1}.csv")
        sheets[name].map(_cell_text).to_csv(path, header=False, index=False)
        yield path, "csv", f"{file.name}/{name}"


def _cell_text(cell: object) -> str:
    """A spreadsheet keeps 15 digits. A longer number is written as the rounded one that it is, which no id may be."""
    return f"{cell:.14E}" if isinstance(cell, int | float) and abs(cell) >= 1e15 else "" if cell != cell else str(cell)


def _lines_of(local: Path, file: DataFile, encoding: str) -> Unpacked:
    """Converts a sequence of JSON arrays or objects to JSON Lines."""
    text, decoder, end = local.read_text(encoding).removeprefix("\ufeff"), json.JSONDecoder(strict=False), 0
    with (path := local.with_name("rows.jsonl")).open("w") as lines:
        while start := re.compile(r"\S").search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            lines.writelines(json.dumps(row) + "\n" for row in (value if isinstance(value, list) else [value]))
    return path, "json", file.name


def _chosen(names: list[str], member: str | None, file: DataFile) -> list[str]:
    if member is None:
        return names
    glob = member.lower()
    if chosen := [name for name in names if name.lower() == glob or fnmatchcase(f"/{name.lower()}", f"*/{glob}")]:
        return chosen
    raise InputError(f"{file.name} has no `member` {member!r}. {suggest(member, names)}")
