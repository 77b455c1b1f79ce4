"""Reader for files exported by data loggers, services and spreadsheets. `reader` runs the steps in order.

Each subpackage imports only from the ones listed before it:

- `formats`: paths to tables
- `timestamps`: time columns to UTC microseconds
- `schema`: the other columns to sensors, features and values
- `loading`: all tables to one sorted table
"""

from streamdiv.inputs.files.reader import read
from streamdiv.inputs.files.recording import Recording

__all__ = ["Recording", "read"]
