"""Installing Apache Cassandra's own jars, for the tests and benchmarks. tests/cassandra_server.py starts them.

Debian has no Cassandra, and conda-forge's package of that name is a molecular simulator.
"""

import shutil

from tools.shell import VENV, run

VERSION = "5.0.9"
HOME = VENV / "cassandra"

POM = f"""<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId>
  <artifactId>cassandra-server</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.cassandra</groupId>
      <artifactId>cassandra-all</artifactId>
      <version>{VERSION}</version>
    </dependency>
  </dependencies>
</project>
"""
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def install() -> None:
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir(parents=True)
    (HOME / "pom.xml").write_text(POM)
    run(
        "mvn", "--batch-mode", "--quiet", _COPY, "-DincludeScope=runtime", f"-DoutputDirectory={HOME / 'lib'}", cwd=HOME
    )
