"""Reads Iceberg tables with pyiceberg, DuckDB or Spark.

Arguments: ENGINE CATALOG, where CATALOG is JSON: {"root": DIR}, or a REST catalog's properties.
Each line of input is a JSON array, and gets one line of JSON:

    ["read", "db.table"]   its columns' types and its rows as text, or null if there is no such table
    ["time", "db.table"]   the seconds that a scan of all its rows takes
    ["sql", "..."]         runs a statement in Spark, whose catalog is called c
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# The type checker runs without these packages.
arrow: Any = importlib.import_module("pyarrow")

Scan = Callable[[str], Any]


def rest_catalog(properties: dict[str, str]) -> Any:
    module: Any = importlib.import_module("pyiceberg.catalog")
    return module.load_catalog("c", type="rest", **properties)


def location(properties: dict[str, str], table: str) -> str | None:
    """What an engine without a catalog is given to read."""
    if "root" in properties:
        folder = Path(properties["root"], *table.split("."))
        return str(folder) if (folder / "metadata/version-hint.text").exists() else None
    catalog = rest_catalog(properties)
    return catalog.load_table(table).metadata_location if catalog.table_exists(table) else None


def pyiceberg(properties: dict[str, str]) -> Scan:
    module: Any = importlib.import_module("pyiceberg.table")

    def scan(table: str) -> Any:
        if "root" in properties:
            return module.StaticTable.from_metadata(location(properties, table)).scan().to_arrow()
        return rest_catalog(properties).load_table(table).scan().to_arrow()

    return scan


def duckdb(properties: dict[str, str]) -> Scan:
    module: Any = importlib.import_module("duckdb")
    connection = module.connect(config={"autoinstall_known_extensions": False, "extension_directory": os.getcwd()})
    for name in ["httpfs", "avro", "iceberg"]:
        package = Path(str(importlib.import_module(f"duckdb_extension_{name}").__file__)).parent
        connection.install_extension(str(next(package.rglob("*.duckdb_extension"))))
        connection.load_extension(name)
    if "s3.endpoint" in properties:
        key, secret = properties["s3.access-key-id"], properties["s3.secret-access-key"]
        host = properties["s3.endpoint"].removeprefix("http://")
        connection.execute(f"CREATE SECRET (TYPE s3, KEY_ID '{key}', SECRET '{secret}', ENDPOINT '{host}', URL_STYLE 'path', USE_SSL false)")
    return lambda table: connection.execute("FROM iceberg_scan(?)", [location(properties, table)]).to_arrow_table()


def spark(properties: dict[str, str]) -> Any:
    module: Any = importlib.import_module("pyspark.sql")
    catalog = {"type": "hadoop", "warehouse": properties["root"]} if "root" in properties else {"type": "rest", **properties}
    settings = {
        "spark.driver.extraClassPath": os.environ["ICEBERG_JARS"] + "/*",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.c": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.c.cache-enabled": "false",
    } | {f"spark.sql.catalog.c.{key}": value for key, value in catalog.items()}
    return module.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


def texts(column: Any) -> list[str | None]:
    """Dates and times are numbers, since Python has none before the year 1."""
    if arrow.types.is_temporal(column.type):
        column = column.cast("int32" if arrow.types.is_date(column.type) else "int64")
    elif arrow.types.is_decimal(column.type):
        return [None if it is None else f"{it:f}" for it in column.to_pylist()]
    return [it.hex().upper() if isinstance(it, bytes) else None if it is None else str(it) for it in column.to_pylist()]


def main() -> None:
    engine, properties = sys.argv[1], json.loads(sys.argv[2])
    session = spark(properties) if engine == "spark" else None
    if session:
        scan: Scan = lambda table: session.table(f"c.{table}").toArrow()  # noqa: E731
    else:
        scan = {"pyiceberg": pyiceberg, "duckdb": duckdb}[engine](properties)
    for line in sys.stdin:
        verb, argument = json.loads(line)
        answer: Any = None
        if verb == "sql" and session:
            answer = [[str(cell) for cell in row] for row in session.sql(argument).collect()]
        elif verb == "time":
            began = time.perf_counter()
            rows = scan(argument).num_rows
            answer = [time.perf_counter() - began, rows]
        elif location(properties, argument):
            table = scan(argument)
            columns = [[field.name, str(field.type)] for field in table.schema]
            answer = {"columns": columns, "rows": list(zip(*map(texts, table.columns)))}
        print(json.dumps(answer), flush=True)


main()
