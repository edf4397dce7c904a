-- key: order_id
with baskets as (
  select
    order_id,
    sum(cost) as cost,
    count(*) as items,
    sum(case when is_bread then 1 else 0 end) as loaves
  from curated.lines
  group by order_id
)
select
  o.*,
  b.cost,
  coalesce(b.items, 0) as items,
  coalesce(b.loaves > 0, false) as has_bread,
  row_number() over (partition by o.customer_id order by o.ordered_on, o.order_id) as visit
from staging.orders as o
left join baskets as b on o.order_id = b.order_id
