"""What Snowflake keeps about a table besides its rows. Replacing or dropping the table loses all of it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass(eq=False)
class Facts:
    transient: bool = False
    secure: bool = False
    text: str = ""
    comment: str = ""
    cluster_by: str = ""
    # By column, with "" for the table: its MASKING POLICY, ROW ACCESS POLICY, TAG, comment and collation.
    columns: dict = field(default_factory=lambda: defaultdict(dict))

    def as_seen(self, table, policies, role):
        """DuckDB's SQL for the table under its policies."""

        def applied(policy, column):
            argument, body = policies[policy]
            return re.sub(rf"\b{argument}\b", f'"{column}"', body).replace("CURRENT_ROLE()", f"'{role}'")

        masks = [
            f'{applied(has["MASKING POLICY"], column)} AS "{column}"'
            for column, has in self.columns.items()
            if "MASKING POLICY" in has
        ]
        rows = self.columns[""].get("ROW ACCESS POLICY")
        if not masks and not rows:
            return table
        replaced = f" REPLACE ({', '.join(masks)})" if masks else ""
        return f"(SELECT *{replaced} FROM {table} WHERE {applied(*rows) if rows else 'TRUE'})"
