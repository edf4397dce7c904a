-- key: line_id
-- references: order_id -> curated.orders.order_id
with costs as (
  select product_id, sum(cost) as cost from staging.ingredients group by product_id
)
select l.*, o.ordered_on, p.product_name, p.price, p.is_bread, p.is_drink, costs.cost
from staging.lines as l
left join staging.orders as o on l.order_id = o.order_id
left join staging.products as p on l.product_id = p.product_id
left join costs on l.product_id = costs.product_id
