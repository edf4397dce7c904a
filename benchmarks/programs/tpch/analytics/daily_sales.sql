-- key: ordered_on, nation
select ordered_on, nation, count(*) as lines, sum(quantity) as quantity, sum(net) as net
from curated.sales
group by ordered_on, nation
