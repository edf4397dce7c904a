-- key: customer_id
-- params: regular_from = 3
with visits as (
  select customer_id, count(*) as orders, min(ordered_on) as first_on, sum(subtotal) as spent
  from curated.orders
  group by customer_id
)
select
  c.*,
  v.orders,
  v.first_on,
  v.spent,
  case when v.orders >= :regular_from then 'regular' else 'occasional' end as standing
from staging.customers as c
left join visits as v on c.customer_id = v.customer_id
