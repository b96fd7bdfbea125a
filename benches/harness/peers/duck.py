"""DuckDB, in this process, so that Python's start is not counted against it."""

from pathlib import Path

import duckdb

from harness.peers import CORES

# `translate` and `regexp_split_to_array` take 1.5 times as long, `regexp_extract_all` twice.
WORDS = "string_split(replace(replace(line, chr(9), ' '), chr(12), ' '), ' ')"
# It does not know the files' sizes, and may otherwise build its hash table from the largest.
AS_WRITTEN = "join_order,build_side_probe_side"


def sort(source: Path, output: Path) -> None:
    # An empty line is read as NULL, and NULL is written as an empty line.
    write(f"SELECT line FROM {_lines(source)} ORDER BY line NULLS FIRST", output)


def wordcount(source: Path, output: Path) -> None:
    """Unlike MapReduce, leaves the words unsorted."""
    words = f"SELECT unnest({WORDS}) AS word FROM {_lines(source)}"
    write(f"SELECT word, count(*) FROM ({words}) WHERE word <> '' GROUP BY word", output)


def grep(pattern: str, source: Path, output: Path) -> None:
    found = f"SELECT unnest(regexp_extract_all(line, {_text(pattern)})) AS it FROM {_lines(source)}"
    write(f"SELECT count(*) AS n, it FROM ({found}) GROUP BY it ORDER BY n DESC, it", output)


def traffic(source: Path, output: Path) -> None:
    """As `examples/traffic.rs`."""
    records = _table(source, " ", subscriber="VARCHAR", up="BIGINT", down="BIGINT")
    sums = "subscriber, sum(up)::BIGINT, sum(down)::BIGINT, sum(up + down)::BIGINT AS total"
    write(f"SELECT {sums} FROM {records} GROUP BY 1 ORDER BY total DESC, subscriber", output)


def join(source: Path, output: Path) -> None:
    """As `examples/join.rs`, but leaves the rows unsorted."""
    customers = _table(source / "customers", "\t", id="BIGINT", name="VARCHAR", code="VARCHAR")
    orders = _table(source / "orders", "\t", id="BIGINT", item="VARCHAR")
    countries = _table(source / "countries", "\t", code="VARCHAR", country="VARCHAR")
    joined = f"{orders} o JOIN {customers} c USING (id) JOIN {countries} n USING (code)"
    write(f"SELECT id, name, country, item FROM {joined}", output, AS_WRITTEN)


def write(query: str, output: Path, disabled_optimizers: str = "") -> None:
    """Writes the rows as lines, with tabs between their fields."""
    with duckdb.connect(
        config={
            "threads": CORES,
            "preserve_insertion_order": False,
            "disabled_optimizers": disabled_optimizers,
            "autoinstall_known_extensions": False,
            "temp_directory": str(output.parent / "duckdb-spill"),
        }
    ) as database:
        options = "FORMAT csv, HEADER false, DELIMITER '\t', QUOTE '', ESCAPE ''"
        database.execute(f"COPY ({query}) TO {_text(output)} ({options})")


def _lines(source: Path) -> str:
    if source.is_dir():
        texts = f"read_text({_text(source / '**')})"
        lines = "string_split(regexp_replace(content, '\\n$', ''), chr(10))"
        return f"(SELECT unnest({lines}) AS line FROM {texts} WHERE content <> '')"
    return _table(source, "\x01", line="VARCHAR")


def _table(source: Path, separator: str, **columns: str) -> str:
    options = f"delim = '{separator}', quote = '', escape = '', header = false, auto_detect = false"
    return f"read_csv({_text(source)}, columns = {columns}, {options})"


def _text(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"
