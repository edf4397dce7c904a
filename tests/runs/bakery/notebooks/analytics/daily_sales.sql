-- key: town, ordered_on
select s.town, o.ordered_on, count(*) as orders, sum(o.subtotal) as takings
from curated.orders as o
join curated.shops as s on o.shop_id = s.shop_id
group by s.town, o.ordered_on
