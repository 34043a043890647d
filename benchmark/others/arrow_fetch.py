"""Fetches a table as Arrow batches with mssql-python, and drops them."""

import os
import sys

import mssql_python

cursor = mssql_python.connect(os.environ["SOURCE"], autocommit=True).cursor()
cursor.execute(f"SELECT * FROM {sys.argv[1]}")
assert sum(len(batch) for batch in cursor.arrow_reader(8192)) == int(sys.argv[2])
