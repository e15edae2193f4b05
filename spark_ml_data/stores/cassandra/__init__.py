"""Tables in Apache Cassandra: those of crs4/cassandra-dali-plugin, and the wider ones of `write_cassandra`."""
