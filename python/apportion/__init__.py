"""Joins a PySpark session to an Apportion coordinator."""

from __future__ import annotations

from importlib.metadata import files
from pathlib import Path

from pyspark.sql import SparkSession


def jar() -> Path:
    """The plugin, for `spark.driver.extraClassPath`."""
    for file in files("apportion") or []:
        if file.suffix == ".jar":
            return Path(str(file.locate())).resolve()
    raise FileNotFoundError("the apportion package has no jar: install it from its wheel")


def builder(address: str = "", *, tenant: str = "", master: str = "") -> SparkSession.Builder:
    """A session builder with dynamic allocation on. Call it before any other session has started a JVM.

    Without an `address`, the coordinator is found as the `apportion` command finds it. With a `master`, that
    launches the executors; without one, the coordinator does.
    """
    settings = {
        "spark.master": master or f"spark+apportion://{address}",
        "spark.driver.extraClassPath": str(jar()),
        "spark.plugins.defaultList": "org.apportion.spark.ApportionPlugin",
        "spark.dynamicAllocation.enabled": "true",
        "spark.apportion.address": address,
        "spark.apportion.tenant": tenant,
    }
    return SparkSession.Builder().config(map={key: value for key, value in settings.items() if value})
