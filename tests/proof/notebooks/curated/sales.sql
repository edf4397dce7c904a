-- key: id
-- description: Each order with its basket and its customer's record.
select
  o.id,
  o.rev,
  coalesce(b.pieces, 0) as pieces, -- In all of its lines
  s.most
from staging.orders as o
left join staging.baskets as b on b.parent_id = o.id
join curated.spend as s on s.customer = o.customer
