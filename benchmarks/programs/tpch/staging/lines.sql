-- key: order_id, line
select l_orderkey as order_id, l_linenumber as line, l_partkey as part_id, l_suppkey as supplier_id,
  l_quantity as quantity, l_extendedprice * (1 - l_discount) as net, l_returnflag = 'R' as is_returned,
  l_shipdate as shipped_on, l_shipmode as ship_mode
from raw.lineitem
