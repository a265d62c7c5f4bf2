"""Prints DuckDB's answers to tpch.sql, on the tables in the working directory."""

import json
from pathlib import Path

TABLES = ["customer", "lineitem", "nation", "orders", "region", "supplier"]
QUERIES = Path(__file__).with_suffix(".sql").read_text().split(";")


def as_text(rows):
    return [[str(value) for value in row] for row in rows]


if __name__ == "__main__":
    import duckdb

    for table in TABLES:
        duckdb.read_parquet(f"{table}.parquet").create_view(table)
    print(json.dumps([as_text(duckdb.sql(query).fetchall()) for query in QUERIES]))
