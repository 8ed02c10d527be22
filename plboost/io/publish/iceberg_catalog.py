"""Learn what became of an Iceberg commit before anything acts on a failure.

A catalog can answer with an error and commit all the same. PyIceberg would then delete the manifests.
"""

from dataclasses import dataclass
from typing import Any

from plboost.io.publish.iceberg_private import pyiceberg
from plboost.io.publish.table_runs import Run

_LOST_RACES = ("CommitFailedException", "TableAlreadyExistsError")
_REFUSALS = (
    *("BadRequestError", "ForbiddenError", "UnauthorizedError", "AuthorizationExpiredError", "OAuthError"),
    *("NoSuchTableError", "NoSuchNamespaceError", "TooManyRequestsError"),
)


@dataclass(frozen=True, repr=False)
class ResolvingCatalog:
    """Stands in for a table's catalog during one commit, which it pins to the schema and spec that it saw."""

    catalog: Any
    run: Run
    snapshot_id: int

    def __getattr__(self, name: str) -> Any:
        return getattr(self.catalog, name)

    def commit_table(self, table: Any, requirements: tuple[Any, ...], updates: tuple[Any, ...]) -> Any:
        failures, update, seen = pyiceberg("exceptions"), pyiceberg("table.update"), table.metadata
        if not any(isinstance(each, update.AssertCreate) for each in requirements):
            requirements += (
                update.AssertDefaultSpecId(default_spec_id=seen.default_spec_id),
                update.AssertCurrentSchemaId(current_schema_id=seen.current_schema_id),
            )
        self.run.claim(seen.current_snapshot_id)
        try:
            return self.catalog.commit_table(table, requirements, updates)
        except Exception as error:
            if (now := self._reload(table, error)) and now.metadata.snapshot_by_id(self.snapshot_id):
                response = pyiceberg("table").CommitTableResponse
                return response(metadata=now.metadata, metadata_location=now.metadata_location)
            has_moved = now is not None and now.metadata.current_snapshot_id != seen.current_snapshot_id
            if has_moved or isinstance(error, tuple(getattr(failures, name) for name in _LOST_RACES)):
                self.run.release()
                # On this PyIceberg deletes its manifests, and does not try again by rules of its own.
                raise failures.ValidationException(str(error)) from error
            if isinstance(error, tuple(getattr(failures, name) for name in _REFUSALS)):
                self.run.release()
                raise
            raise failures.CommitStateUnknownException(str(error)) from error

    def _reload(self, table: Any, error: Exception) -> Any:
        failures = pyiceberg("exceptions")
        try:
            return self.catalog.load_table(table.name())
        except failures.NoSuchTableError:
            return None
        except Exception:
            raise failures.CommitStateUnknownException(str(error)) from error
