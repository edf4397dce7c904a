-- key: customer_id
select c_custkey as customer_id, c_name as customer, lower(c_mktsegment) as segment, n_name as nation, r_name as region
from raw.customer
join raw.nation on c_nationkey = n_nationkey
join raw.region on n_regionkey = r_regionkey
