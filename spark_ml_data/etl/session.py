"""The Spark session of the command and the jobs, with the jars that their arguments call for."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException, PySparkRuntimeError
from pyspark.sql import SparkSession

from spark_ml_data.etl.failures import unwrapped
from spark_ml_data.etl.settings import is_one_process
from spark_ml_data.stores.filesystems import s3_options

DELTA_VERSION = "4.4.1"
DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
_IN_SPARK = (
    "org.apache.hadoop:hadoop-client-api",
    "org.apache.hadoop:hadoop-client-runtime",
    "org.apache.parquet:parquet-hadoop",
    "org.apache.logging.log4j:log4j-slf4j2-impl",
)


def delta_package() -> str:
    """Maven's name for the delta-spark that suits this pyspark."""
    return f"io.delta:delta-spark_{'.'.join(pyspark.__version__.split('.')[:2])}_2.13:{DELTA_VERSION}"


@contextmanager
def job_session(
    settings: Mapping[str, str], *, delta: bool = False, s3: bool = False, verbose: bool = False
) -> Iterator[SparkSession]:
    """A session that can write Delta or to s3a://. A Spark Connect server is taken as it is."""
    try:
        with unwrapped(), _start(settings, delta=delta, s3=s3, verbose=verbose) as spark:
            yield spark
    except PySparkException as error:
        raise ValueError(f"Spark refused the job: {error}") from error


def _start(settings: Mapping[str, str], *, delta: bool, s3: bool, verbose: bool) -> SparkSession:
    if "SPARK_REMOTE" in os.environ or os.environ.get("SPARK_API_MODE") == "connect":
        return SparkSession.builder.getOrCreate()
    # The launcher would answer with a Java stack.
    if not (master := settings.get("spark.master", "local")).startswith(("local", "yarn", "spark", "k8s")):
        raise ValueError(f"the master is {master!r}. Give one such as local[*], yarn, spark://host:7077 or k8s://URL.")
    # Starts the JVM, or joins that of spark-submit, so that the settings given there can be read.
    try:
        pyspark.SparkContext._ensure_initialized(conf=pyspark.SparkConf().setAll(list(settings.items())))
    except PySparkRuntimeError:
        raise OSError(
            "Spark did not start; its own message is above. It needs a JDK of version 17 or later, on PATH or in "
            "JAVA_HOME."
        ) from None
    jvm: Any = pyspark.SparkContext._jvm
    conf = pyspark.SparkConf().setAll(list(settings.items()))
    if not verbose:
        conf.set("spark.ui.showConsoleProgress", "false")
        # Spark logs a stack for each failed task. The failure itself still reaches the driver.
        conf.setIfMissing("spark.log.level", "FATAL")
    if delta:
        _add_package(jvm, conf, delta_package(), DELTA_SETTINGS["spark.sql.extensions"])
        _add_to_list(conf, "spark.sql.extensions", [DELTA_SETTINGS["spark.sql.extensions"]])
        conf.setIfMissing("spark.sql.catalog.spark_catalog", DELTA_SETTINGS["spark.sql.catalog.spark_catalog"])
    if s3:
        package = f"org.apache.hadoop:hadoop-aws:{jvm.org.apache.hadoop.util.VersionInfo.getVersion()}"
        _add_package(jvm, conf, package, "org.apache.hadoop.fs.s3a.S3AFileSystem")
        # Hadoop takes keys from AWS's variables, as Python does, but not the endpoint.
        if endpoint := s3_options({}).get("endpoint_override"):
            conf.setIfMissing("spark.hadoop.fs.s3a.endpoint", endpoint)
            conf.setIfMissing("spark.hadoop.fs.s3a.path.style.access", "true")
    return SparkSession.builder.config(conf=conf).getOrCreate()


def _add_package(jvm: Any, conf: pyspark.SparkConf, package: str, provides: str) -> None:
    """Does what `--packages` does, which is too late once spark-submit has started the JVM."""
    loader = jvm.Thread.currentThread().getContextClassLoader()
    if loader.getResource(provides.replace(".", "/") + ".class") is not None:
        return
    try:
        address = jvm.java.net.URI(f"ivy://{package}?exclude={','.join(_IN_SPARK)}")
        resolved = jvm.org.apache.spark.util.DependencyUtils.resolveMavenDependencies(address)
    except Py4JJavaError as error:
        raise OSError(
            f"cannot fetch {package} from Maven: {error.java_exception.getMessage()[:300]}. "
            "Name a mirror in spark.jars.ivySettings, or pass the jars to spark-submit with --jars."
        ) from None
    jars = [jvm.java.io.File(resolved.apply(at)).toURI() for at in range(resolved.size())]
    for jar in jars:
        loader.addURL(jar.toURL())
    # A local executor shares this class loader, and copying AWS's 700 MB jar to it takes many seconds.
    if not is_one_process(conf.get("spark.master") or "local"):
        _add_to_list(conf, "spark.jars", [jar.toString() for jar in jars])


def _add_to_list(conf: pyspark.SparkConf, key: str, items: list[str]) -> None:
    present = [item for item in (conf.get(key) or "").split(",") if item]
    conf.set(key, ",".join(dict.fromkeys([*present, *items])))
