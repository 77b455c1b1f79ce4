"""The second pass: the values of all tables are loaded into one table, sorted by time and sensor."""
