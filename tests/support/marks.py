import os

import pytest

on_every_lake = pytest.mark.parametrize("lake_kind", ["folder", "azurite", "hierarchical"])
on_both_controls = pytest.mark.parametrize("control_engine", ["sqlite", "mssql"])
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, tools or files")
