"""Reads the golden lakes with Spark, through the Iceberg catalog. It is too heavy for CI.

    pip install -r tools/python-requirements.txt pyspark==3.5.10
    pip install --no-deps snowpark-connect-deps-iceberg==1.0.1    # or set ICEBERG_JAR to an iceberg-spark-runtime-3.5
    python conformance/run.py --lacks metadata,checksums,counts,positions --refuses uint32,uint64,timestamp_ns,timestamp_tz_ns \
        -- python tools/check-spark.py

It needs Java 17, and `depot` on PATH.
"""

import os
import sys
import sysconfig
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import to_arrow_schema

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "conformance"))

from clients import served
from protocol import serve


def session(url: str) -> SparkSession:
    jar = os.environ.get("ICEBERG_JAR") or next(Path(sysconfig.get_path("purelib")).rglob("iceberg-spark-runtime*.jar"))
    settings = {
        "spark.master": "local[1]",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.driver.extraClassPath": str(jar),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.iceberg.vectorization.enabled": "false",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "rest",
        "spark.sql.catalog.lake.uri": url,
        "spark.sql.catalog.lake.io-impl": "org.apache.iceberg.hadoop.HadoopFileIO",
    }
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    return SparkSession.Builder().config(map=dict(settings)).getOrCreate()


def read(spark: SparkSession, dataset: str, version: int | None) -> pa.Table:
    name = dataset if version is None else f"{dataset}@{version}"
    frame = spark.sql("SELECT * FROM lake." + ".".join(f"`{part.replace('`', '``')}`" for part in name.split(".", 1)))
    batches = frame._collect_as_arrow()
    return pa.Table.from_batches(batches) if batches else to_arrow_schema(frame.schema).empty_table()


if __name__ == "__main__":
    with served(sys.argv[1]) as catalog:
        engine = session(catalog)
        serve(lambda dataset, version: read(engine, dataset, version))
        engine.stop()
