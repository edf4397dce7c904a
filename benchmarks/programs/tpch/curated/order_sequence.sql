-- key: order_id
select order_id, customer_id, ordered_on,
  row_number() over (partition by customer_id order by ordered_on, order_id) as nth,
  sum(total) over (partition by customer_id order by ordered_on, order_id) as spent_so_far
from staging.orders
