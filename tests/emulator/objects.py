"""What Snowflake keeps about a table besides its rows. Replacing or dropping the table loses all of it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class Policy(NamedTuple):
    argument: str
    type: str
    body: str

    def fits(self, duck_type):
        return duck_type.startswith(
            {"STRING": "VARCHAR", "NUMBER": ("BIGINT", "DECIMAL")}.get(self.type, self.type)
        )


@dataclass(eq=False)
class Facts:
    transient: bool = False
    secure: bool = False
    text: str = ""
    comment: str = ""
    cluster_by: str = ""
    # By column, with "" for the table: its MASKING POLICY, ROW ACCESS POLICY, TAG, comment and collation.
    columns: dict = field(default_factory=lambda: defaultdict(dict))

    def as_seen(self, table, policies, role, inherited):
        """DuckDB's SQL for the table under its policies. A column's own comes before one that it inherits."""

        def applied(policy, column):
            argument, _, body = policies[policy]
            return re.sub(rf"\b{argument}\b", f'"{column}"', body).replace("CURRENT_ROLE()", f"'{role}'")

        own = {
            column: has["MASKING POLICY"] for column, has in self.columns.items() if "MASKING POLICY" in has
        }
        masks = [f'{applied(policy, column)} AS "{column}"' for column, policy in (inherited | own).items()]
        rows = self.columns[""].get("ROW ACCESS POLICY")
        if not masks and not rows:
            return table
        replaced = f" REPLACE ({', '.join(masks)})" if masks else ""
        return f"(SELECT *{replaced} FROM {table} WHERE {applied(*rows) if rows else 'TRUE'})"
