"""DuckDB, in this process, so that Python's start is not counted against it."""

from pathlib import Path

import duckdb

from harness.peers import CORES

LINES = """read_csv($source, columns = {'line': 'VARCHAR'}, delim = '\x01', quote = '', escape = '',
                    header = false, auto_detect = false)"""

# `translate` and `regexp_split_to_array` take 1.5 times as long, `regexp_extract_all` twice.
WORDS = "string_split(replace(replace(line, chr(9), ' '), chr(12), ' '), ' ')"


def sort(source: Path, output: Path) -> None:
    # An empty line is read as NULL, and NULL is written as an empty line.
    _copy(f"SELECT line FROM {LINES} ORDER BY line NULLS FIRST", source, output)


def wordcount(source: Path, output: Path) -> None:
    """Unlike MapReduce, leaves the words unsorted."""
    words = f"SELECT unnest({WORDS}) AS word FROM {LINES}"
    _copy(f"SELECT word, count(*) FROM ({words}) WHERE word <> '' GROUP BY word", source, output)


def _copy(query: str, source: Path, output: Path) -> None:
    with duckdb.connect(
        config={
            "threads": CORES,
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
            "temp_directory": str(output.parent / "duckdb-spill"),
        }
    ) as database:
        options = "FORMAT csv, HEADER false, DELIMITER '\t', QUOTE '', ESCAPE ''"
        database.execute(
            f"COPY ({query}) TO $output ({options})", {"source": str(source), "output": str(output)}
        )
