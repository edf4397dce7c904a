select id, rev, row_number() over (partition by pieces order by id) as place
from curated.sales
