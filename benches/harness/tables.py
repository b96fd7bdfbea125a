"""Seeded records with fields, for the Rust examples and for skewed keys. DuckDB makes them."""

from pathlib import Path

from harness.cache import cached
from harness.peers import duck

COUNTRIES = 200
ORDERS_PER_CUSTOMER = 10
RECORDS_PER_SUBSCRIBER = 20


def urls(size: int) -> Path:
    """Addresses of about 70 bytes, whose n-th most frequent is n times as rare as the first."""
    rows = size // 70
    page = f"exp(({_random('page', 10**9)}) / 1e9 * ln({rows}))::BIGINT"
    url = "'https://shop.example.org/catalog/' || md5(page::VARCHAR) || '?p=' || page % 10"
    query = f"SELECT {url} FROM (SELECT {page} AS page FROM range({rows}))"
    return cached(f"data/urls-{size}.txt", lambda path: duck.write(query, path))


def traffic(size: int) -> Path:
    """`subscriber upload download`, with telephone numbers for subscribers."""
    rows = size // 25
    subscriber = f"13000000000 + 37 * {_random('who', rows // RECORDS_PER_SUBSCRIBER)}"
    fields = f"{subscriber}, {_random('up', 10**5)}, {_random('down', 10**6)}"
    query = f"SELECT concat_ws(' ', {fields}) FROM range({rows})"
    return cached(f"data/traffic-{size}.txt", lambda path: duck.write(query, path))


def shop(size: int, item_bytes: int) -> Path:
    """A folder of `customers`, `countries` and `orders`, which are in no order."""
    orders = size // (item_bytes + 12)
    customers = max(1, orders // ORDERS_PER_CUSTOMER)
    item = f"left(repeat(md5(range::VARCHAR), {item_bytes // 32 + 1}), {item_bytes})"
    tables = {
        "countries": ("'c' || range, 'Country ' || range", COUNTRIES),
        "customers": (f"range, 'Customer ' || range, 'c' || {_random('in', COUNTRIES)}", customers),
        "orders": (f"{_random('by', customers)}, {item}", orders),
    }

    def make(folder: Path) -> None:
        folder.mkdir()
        for name, (fields, rows) in tables.items():
            duck.write(f"SELECT {fields} FROM range({rows})", folder / name)

    return cached(f"data/shop-{size}-{item_bytes}", make)


def _random(seed: str, below: int) -> str:
    return f"(hash(range, '{seed}') % {below})::BIGINT"
