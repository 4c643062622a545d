"""Seeded pairs of files for timing `ledgerd diff`. Each case writes its pair into a folder."""

import base64
import hashlib
import json
import random
import shutil
import sqlite3
import textwrap
import zipfile
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from projects import sh

START = 1_760_000_000
LATER = START + 40_000_000
JSON_BYTES = 50_000_000
WORDS = [a + b + c for a in ("ba", "ke", "mi", "so", "tu") for b in "lnrst" for c in ("a", "en")]
CITIES = ["Lisbon", "Kraków", "Osaka", "São Paulo", "Toronto", "Nairobi", "Zürich", "Perth"]
STATES = ["new", "paid", "packed", "shipped", "returned"]
SCHEMA = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, email TEXT UNIQUE, city TEXT);
CREATE TABLE products (sku TEXT PRIMARY KEY, title TEXT, price REAL, thumbnail BLOB);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, customer INTEGER, status TEXT, total REAL, note TEXT, modified TEXT
);
CREATE TABLE items (order_id INTEGER, sku TEXT, quantity INTEGER, price REAL);
CREATE INDEX orders_by_customer ON orders (customer);
CREATE INDEX items_by_order ON items (order_id);
"""


def wheels(folder: Path) -> tuple[Path, Path]:
    """Pygments built twice: every mtime, three modules and RECORD differ."""
    package = metadata.distribution("pygments")
    members = {
        str(file): file.read_binary()
        for file in sorted(package.files or ())
        if file.parts[0] != ".."
        and file.suffix != ".pyc"
        and file.name not in ("RECORD", "INSTALLER", "REQUESTED")
    }
    rebuilt = dict(members)
    modules = [name for name, data in members.items() if name.endswith(".py") and len(data) > 5000]
    for name in random.Random(1).sample(modules, 3):
        members[name] += f"\nBUILT = {_time(START)!r}\n".encode()
        rebuilt[name] += f"\nBUILT = {_time(LATER)!r}\n".encode()
    record = f"pygments-{package.version}.dist-info/RECORD"
    return (
        _wheel(folder / "a.whl", members, record, START),
        _wheel(folder / "b.whl", rebuilt, record, LATER),
    )


def _wheel(path: Path, members: dict[str, bytes], record: str, built: int) -> Path:
    lines = []
    for name, data in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        lines.append(f"{name},sha256={digest},{len(data)}\n")
    listing = "".join([*lines, f"{record},,\n"]).encode()
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in (members | {record: listing}).items():
            info = zipfile.ZipInfo(name, datetime.fromtimestamp(built, UTC).timetuple()[:6])
            info.external_attr = 0o100644 << 16
            wheel.writestr(info, data, zipfile.ZIP_DEFLATED)
    return path


def databases(folder: Path) -> tuple[Path, Path]:
    """A shop's 435,000 rows, of which five are changed, two inserted and two deleted."""
    rng, a, b = random.Random(2), folder / "a.db", folder / "b.db"
    customers = (
        (n, _words(rng, 2).title(), f"{rng.choice(WORDS)}{n}@example.org", rng.choice(CITIES))
        for n in range(1, 30_001)
    )
    products = (
        (f"SKU-{n:05}", _words(rng, 5), _price(rng), rng.randbytes(rng.randrange(200, 900)))
        for n in range(5_000)
    )
    orders = (
        (
            *(n, rng.randint(1, 30_000), rng.choice(STATES), _price(rng)),
            *(_words(rng, rng.randrange(25)) or None, _time(START + 97 * n)),
        )
        for n in range(1, 100_001)
    )
    items = (
        (1 + n // 3, f"SKU-{rng.randrange(5_000):05}", rng.randint(1, 9), _price(rng))
        for n in range(300_000)
    )
    with closing(sqlite3.connect(a)) as db, db:
        db.executescript(SCHEMA)
        db.executemany("INSERT INTO customers VALUES (?, ?, ?, ?)", customers)
        db.executemany("INSERT INTO products VALUES (?, ?, ?, ?)", products)
        db.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?)", orders)
        db.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", items)
    shutil.copyfile(a, b)
    with closing(sqlite3.connect(b)) as db, db:
        for n in rng.sample(range(1, 100_001), 3):
            db.execute(
                "UPDATE orders SET status = 'lost', modified = ? WHERE id = ?", (_time(LATER), n)
            )
        db.execute("UPDATE customers SET city = 'Quito' WHERE id = 12345")
        db.execute("UPDATE products SET price = price + 1 WHERE sku = 'SKU-02500'")
        db.execute("INSERT INTO orders VALUES (100001, 7, 'new', 9.5, NULL, ?)", (_time(LATER),))
        db.execute("INSERT INTO items VALUES (100001, 'SKU-00042', 1, 9.5)")
        db.execute("DELETE FROM customers WHERE id = 20000")
        db.execute("DELETE FROM items WHERE rowid = 150000")
    return a, b


def documents(folder: Path) -> tuple[Path, Path]:
    """An export of nested records, in which six leaves are changed and one record is inserted.

    It is indented, since a tool that compares lines could do nothing with one line of 50 MB.
    """
    rng, a, b = random.Random(3), folder / "a.json", folder / "b.json"
    records, size = [], 0
    while size < JSON_BYTES:
        records.append(_record(rng, len(records)))
        size += len(textwrap.indent(json.dumps(records[-1], indent=2), "    ")) + 2
    a.write_text(json.dumps({"exported": _time(START), "orders": records}, indent=2))
    first, second, third, fourth = rng.sample(records, 4)
    first |= {"status": "lost", "modified": _time(LATER)}
    second["customer"]["address"]["city"] = "Quito"
    third["items"][0]["quantity"] += 1
    fourth["items"][-1]["price"] += 1
    records.insert(len(records) // 3, _record(rng, len(records)))
    b.write_text(json.dumps({"exported": _time(LATER), "orders": records}, indent=2))
    return a, b


def programs(folder: Path) -> tuple[Path, Path]:
    """A program of 2,000 functions with debug data, built twice. A constant and its date differ."""
    rng = random.Random(4)
    functions = [
        f"int f{n}(int x) {{ for (int i = 0; i < x; i++) x ^= i * {rng.randrange(999, 9999)}; "
        f'return x + puts("{_words(rng, 3)}"); }}\n'
        for n in range(2000)
    ]
    for name, built in (("a", START), ("b", LATER)):
        main = f'int main(int n) {{ return puts("built {_time(built)}") + f7(n + {built % 97}); }}'
        (folder / "main.c").write_text("".join(["#include <stdio.h>\n", *functions, main]))
        sh(folder, "gcc", "-g", "-O1", "-o", name, "main.c")
    return folder / "a", folder / "b"


def packages(folder: Path) -> tuple[Path, Path]:
    """Those programs in Debian packages, with Pygments' modules. Every mtime differs too."""
    top, package = folder / "top", metadata.distribution("pygments")
    modules = Path(str(package.locate_file("pygments")))
    shutil.copytree(modules, top / "usr/lib/shop", ignore=shutil.ignore_patterns("*.pyc"))
    (top / "DEBIAN").mkdir()
    fields = "Package: shop\nVersion: 1\nArchitecture: all\nMaintainer: bench\nDescription: shop\n"
    (top / "DEBIAN/control").write_text(fields)
    for program, built in zip(programs(folder), (START, LATER), strict=True):
        shutil.copy(program, top / "usr/lib/shop/shop")
        build = ["dpkg-deb", "--build", "--root-owner-group", "-Zxz", top, f"{program}.deb"]
        sh(folder, "env", f"SOURCE_DATE_EPOCH={built}", *build)
    return folder / "a.deb", folder / "b.deb"


def _record(rng: random.Random, number: int) -> dict[str, Any]:
    place = [round(rng.uniform(-90, 90), 5), round(rng.uniform(-180, 180), 5)]
    return {
        "id": number,
        "status": rng.choice(STATES),
        "modified": _time(START + 97 * number),
        "gift": rng.random() < 0.1,
        "note": _words(rng, rng.randrange(12)) or None,
        "customer": {
            "name": _words(rng, 2).title(),
            "address": {"street": _words(rng, 2), "city": rng.choice(CITIES), "place": place},
        },
        "items": [
            {
                "sku": f"SKU-{rng.randrange(5_000):05}",
                "quantity": rng.randint(1, 9),
                "price": _price(rng),
            }
            for _ in range(rng.randint(1, 5))
        ],
        "tags": rng.sample(WORDS, rng.randrange(4)),
    }


def _words(rng: random.Random, number: int) -> str:
    return " ".join(rng.choices(WORDS, k=number))


def _price(rng: random.Random) -> float:
    return rng.randrange(100, 50_000) / 100


def _time(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


# Each with how many times faster than diffoscope it must be, and should be.
CASES: dict[str, tuple[Callable[[Path], tuple[Path, Path]], int, int]] = {
    "two wheels": (wheels, 1, 5),
    "two SQLite files": (databases, 3, 8),
    "two ELF files": (programs, 3, 8),
    "two Debian packages": (packages, 3, 8),
    "two 50 MB JSON files": (documents, 1, 5),
}
