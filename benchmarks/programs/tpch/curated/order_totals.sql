-- key: order_id
select o.order_id, o.customer_id, o.status, t.lines, t.net, t.last_shipped_on
from staging.orders o
left join (
  select order_id, count(*) as lines, sum(net) as net, max(shipped_on) as last_shipped_on
  from staging.lines group by order_id
) t on o.order_id = t.order_id
