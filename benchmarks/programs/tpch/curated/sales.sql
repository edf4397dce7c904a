-- key: order_id, line
select l.order_id, l.line, l.part_id, l.quantity, l.net, l.is_returned, l.shipped_on, o.ordered_on, o.status,
  o.customer_id, c.segment, c.nation, p.p_brand as brand, s.s_name as supplier
from staging.lines l
join staging.orders o on l.order_id = o.order_id
left join staging.customers c on o.customer_id = c.customer_id
left join raw.part p on l.part_id = p.p_partkey
left join raw.supplier s on l.supplier_id = s.s_suppkey
