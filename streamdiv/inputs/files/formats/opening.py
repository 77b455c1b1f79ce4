"""Dispatch from a file's kind to the opener of that format."""

from streamdiv.inputs.file_settings import FileSettings
from streamdiv.inputs.files.errors import translate_duckdb_errors
from streamdiv.inputs.files.formats.delimited import open_delimited_table
from streamdiv.inputs.files.formats.input_file import InputFile
from streamdiv.inputs.files.formats.structured import open_json_table, open_parquet_table
from streamdiv.inputs.files.formats.table import Table
from streamdiv.inputs.files.workspace import Workspace


def open_table(workspace: Workspace, file: InputFile, settings: FileSettings) -> Table:
    with translate_duckdb_errors(file.label):
        match file.kind:
            case "text" | "sheet":
                return open_delimited_table(file, workspace.directory, settings)
            case "parquet":
                return open_parquet_table(workspace.database, file)
            case "json":
                return open_json_table(workspace.database, file)
