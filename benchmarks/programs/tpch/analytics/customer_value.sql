-- key: customer_id
select customer_id, count(distinct order_id) as orders, sum(net) as net, min(ordered_on) as first_on,
  sum(case when is_returned then net else 0 end) as returned
from curated.sales
group by customer_id
