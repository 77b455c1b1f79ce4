"""The `[cluster]` table, which `run --cluster` reads."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from streamdiv.core.credentials import read_secret
from streamdiv.core.errors import UserError


class ClusterSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    database: SecretStr | None = None
    """A PostgreSQL URL or connection string."""
    database_file: Path | None = None
    name: str = Field(default="streamdiv", pattern=r"^[a-z][a-z0-9_]{0,19}$")
    """The prefix of the schema names, which separates deployments that share a database."""
    sites: list[str] = []
    """In addition to those in the sensors table."""
    cpus_per_site: float = Field(default=0.25, ge=0.001)

    def read_database_url(self) -> str:
        if url := read_secret(self.database, self.database_file):
            return url
        raise UserError("a cluster stores its state in PostgreSQL: set STREAMDIV_CLUSTER__DATABASE to its URL")
