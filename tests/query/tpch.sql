-- The 22 questions of TPC-H, with the specification's validation values. Q18's threshold and Q20's and Q21's
-- nations are changed so that a small scale has rows.

select l_returnflag, l_linestatus, sum(l_quantity) as quantity, sum(l_extendedprice) as base,
  sum(l_extendedprice * (1 - l_discount)) as discounted, sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) as charged,
  avg(l_quantity) as mean_quantity, avg(l_extendedprice) as mean_price, avg(l_discount) as mean_discount, count(*) as n
from raw.lineitem where l_shipdate <= date '1998-09-02' group by l_returnflag, l_linestatus order by 1, 2;

select s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment
from raw.part, raw.supplier, raw.partsupp, raw.nation, raw.region
where p_partkey = ps_partkey and s_suppkey = ps_suppkey and p_size = 15 and p_type like '%BRASS'
  and s_nationkey = n_nationkey and n_regionkey = r_regionkey and r_name = 'EUROPE'
  and ps_supplycost = (
    select min(ps_supplycost) from raw.partsupp, raw.supplier, raw.nation, raw.region
    where p_partkey = ps_partkey and s_suppkey = ps_suppkey and s_nationkey = n_nationkey
      and n_regionkey = r_regionkey and r_name = 'EUROPE')
order by s_acctbal desc, n_name, s_name, p_partkey limit 100;

select l_orderkey, sum(l_extendedprice * (1 - l_discount)) as revenue, o_orderdate, o_shippriority
from raw.customer, raw.orders, raw.lineitem
where c_mktsegment = 'BUILDING' and c_custkey = o_custkey and l_orderkey = o_orderkey
  and o_orderdate < date '1995-03-15' and l_shipdate > date '1995-03-15'
group by l_orderkey, o_orderdate, o_shippriority order by revenue desc, o_orderdate, l_orderkey limit 10;

select o_orderpriority, count(*) as n from raw.orders
where o_orderdate >= date '1993-07-01' and o_orderdate < date '1993-10-01'
  and exists (select * from raw.lineitem where l_orderkey = o_orderkey and l_commitdate < l_receiptdate)
group by o_orderpriority order by o_orderpriority;

select n_name, sum(l_extendedprice * (1 - l_discount)) as revenue
from raw.customer, raw.orders, raw.lineitem, raw.supplier, raw.nation, raw.region
where c_custkey = o_custkey and l_orderkey = o_orderkey and l_suppkey = s_suppkey and c_nationkey = s_nationkey
  and s_nationkey = n_nationkey and n_regionkey = r_regionkey and r_name = 'ASIA'
  and o_orderdate >= date '1994-01-01' and o_orderdate < date '1995-01-01'
group by n_name order by revenue desc;

select sum(l_extendedprice * l_discount) as revenue from raw.lineitem
where l_shipdate >= date '1994-01-01' and l_shipdate < date '1995-01-01'
  and l_discount between 0.05 and 0.07 and l_quantity < 24;

select seller, buyer, shipped, sum(volume) as revenue
from (
  select n1.n_name as seller, n2.n_name as buyer, extract(year from l_shipdate) as shipped,
    l_extendedprice * (1 - l_discount) as volume
  from raw.supplier, raw.lineitem, raw.orders, raw.customer, raw.nation n1, raw.nation n2
  where s_suppkey = l_suppkey and o_orderkey = l_orderkey and c_custkey = o_custkey
    and s_nationkey = n1.n_nationkey and c_nationkey = n2.n_nationkey
    and ((n1.n_name = 'FRANCE' and n2.n_name = 'GERMANY') or (n1.n_name = 'GERMANY' and n2.n_name = 'FRANCE'))
    and l_shipdate between date '1995-01-01' and date '1996-12-31') as shipping
group by seller, buyer, shipped order by seller, buyer, shipped;

select ordered, sum(case when nation = 'BRAZIL' then volume else 0 end) / sum(volume) as share
from (
  select extract(year from o_orderdate) as ordered, l_extendedprice * (1 - l_discount) as volume, n2.n_name as nation
  from raw.part, raw.supplier, raw.lineitem, raw.orders, raw.customer, raw.nation n1, raw.nation n2, raw.region
  where p_partkey = l_partkey and s_suppkey = l_suppkey and l_orderkey = o_orderkey and o_custkey = c_custkey
    and c_nationkey = n1.n_nationkey and n1.n_regionkey = r_regionkey and r_name = 'AMERICA'
    and s_nationkey = n2.n_nationkey and o_orderdate between date '1995-01-01' and date '1996-12-31'
    and p_type = 'ECONOMY ANODIZED STEEL') as sales
group by ordered order by ordered;

select nation, ordered, sum(amount) as profit
from (
  select n_name as nation, extract(year from o_orderdate) as ordered,
    l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity as amount
  from raw.part, raw.supplier, raw.lineitem, raw.partsupp, raw.orders, raw.nation
  where s_suppkey = l_suppkey and ps_suppkey = l_suppkey and ps_partkey = l_partkey and p_partkey = l_partkey
    and o_orderkey = l_orderkey and s_nationkey = n_nationkey and p_name like '%green%') as sales
group by nation, ordered order by nation, ordered desc;

select c_custkey, c_name, sum(l_extendedprice * (1 - l_discount)) as revenue, c_acctbal, n_name, c_address, c_phone
from raw.customer, raw.orders, raw.lineitem, raw.nation
where c_custkey = o_custkey and l_orderkey = o_orderkey and l_returnflag = 'R' and c_nationkey = n_nationkey
  and o_orderdate >= date '1993-10-01' and o_orderdate < date '1994-01-01'
group by c_custkey, c_name, c_acctbal, c_phone, n_name, c_address order by revenue desc, c_custkey limit 20;

select ps_partkey, sum(ps_supplycost * ps_availqty) as worth from raw.partsupp, raw.supplier, raw.nation
where ps_suppkey = s_suppkey and s_nationkey = n_nationkey and n_name = 'GERMANY'
group by ps_partkey
having sum(ps_supplycost * ps_availqty) > (
  select sum(ps_supplycost * ps_availqty) * 0.0001 from raw.partsupp, raw.supplier, raw.nation
  where ps_suppkey = s_suppkey and s_nationkey = n_nationkey and n_name = 'GERMANY')
order by worth desc;

select l_shipmode, sum(case when o_orderpriority in ('1-URGENT', '2-HIGH') then 1 else 0 end) as high,
  sum(case when o_orderpriority not in ('1-URGENT', '2-HIGH') then 1 else 0 end) as low
from raw.orders, raw.lineitem
where o_orderkey = l_orderkey and l_shipmode in ('MAIL', 'SHIP') and l_commitdate < l_receiptdate
  and l_shipdate < l_commitdate and l_receiptdate >= date '1994-01-01' and l_receiptdate < date '1995-01-01'
group by l_shipmode order by l_shipmode;

select n, count(*) as customers
from (
  select c_custkey, count(o_orderkey) as n
  from raw.customer left join raw.orders on c_custkey = o_custkey and o_comment not like '%special%requests%'
  group by c_custkey) as counted
group by n order by customers desc, n desc;

select 100.00 * sum(case when p_type like 'PROMO%' then l_extendedprice * (1 - l_discount) else 0 end)
  / sum(l_extendedprice * (1 - l_discount)) as promoted
from raw.lineitem, raw.part
where l_partkey = p_partkey and l_shipdate >= date '1995-09-01' and l_shipdate < date '1995-10-01';

with revenue as (
  select l_suppkey as supplier, sum(l_extendedprice * (1 - l_discount)) as total from raw.lineitem
  where l_shipdate >= date '1996-01-01' and l_shipdate < date '1996-04-01' group by l_suppkey)
select s_suppkey, s_name, s_address, s_phone, total from raw.supplier, revenue
where s_suppkey = supplier and total = (select max(total) from revenue) order by s_suppkey;

select p_brand, p_type, p_size, count(distinct ps_suppkey) as suppliers from raw.partsupp, raw.part
where p_partkey = ps_partkey and p_brand <> 'Brand#45' and p_type not like 'MEDIUM POLISHED%'
  and p_size in (49, 14, 23, 45, 19, 3, 36, 9)
  and ps_suppkey not in (select s_suppkey from raw.supplier where s_comment like '%Customer%Complaints%')
group by p_brand, p_type, p_size order by suppliers desc, p_brand, p_type, p_size;

select sum(l_extendedprice) / 7.0 as yearly from raw.lineitem, raw.part
where p_partkey = l_partkey and p_brand = 'Brand#23' and p_container = 'MED BOX'
  and l_quantity < (select 0.2 * avg(l_quantity) from raw.lineitem where l_partkey = p_partkey);

select c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, sum(l_quantity) as quantity
from raw.customer, raw.orders, raw.lineitem
where o_orderkey in (select l_orderkey from raw.lineitem group by l_orderkey having sum(l_quantity) > 250)
  and c_custkey = o_custkey and o_orderkey = l_orderkey
group by c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice
order by o_totalprice desc, o_orderdate, o_orderkey limit 100;

select sum(l_extendedprice * (1 - l_discount)) as revenue from raw.lineitem, raw.part
where p_partkey = l_partkey and l_shipmode in ('AIR', 'AIR REG') and l_shipinstruct = 'DELIVER IN PERSON' and (
  (p_brand = 'Brand#12' and p_container in ('SM CASE', 'SM BOX', 'SM PACK', 'SM PKG')
    and l_quantity between 1 and 11 and p_size between 1 and 5)
  or (p_brand = 'Brand#23' and p_container in ('MED BAG', 'MED BOX', 'MED PKG', 'MED PACK')
    and l_quantity between 10 and 20 and p_size between 1 and 10)
  or (p_brand = 'Brand#34' and p_container in ('LG CASE', 'LG BOX', 'LG PACK', 'LG PKG')
    and l_quantity between 20 and 30 and p_size between 1 and 15));

select s_name, s_address from raw.supplier, raw.nation
where s_nationkey = n_nationkey and n_name like '%A%' and s_suppkey in (
  select ps_suppkey from raw.partsupp
  where ps_partkey in (select p_partkey from raw.part where p_name like 'forest%')
    and ps_availqty > (
      select 0.5 * sum(l_quantity) from raw.lineitem
      where l_partkey = ps_partkey and l_suppkey = ps_suppkey
        and l_shipdate >= date '1994-01-01' and l_shipdate < date '1995-01-01'))
order by s_name;

select s_name, count(*) as waiting from raw.supplier, raw.lineitem l1, raw.orders, raw.nation
where s_suppkey = l1.l_suppkey and o_orderkey = l1.l_orderkey and o_orderstatus = 'F'
  and l1.l_receiptdate > l1.l_commitdate and s_nationkey = n_nationkey and n_name like '%A%'
  and exists (select * from raw.lineitem l2 where l2.l_orderkey = l1.l_orderkey and l2.l_suppkey <> l1.l_suppkey)
  and not exists (
    select * from raw.lineitem l3
    where l3.l_orderkey = l1.l_orderkey and l3.l_suppkey <> l1.l_suppkey and l3.l_receiptdate > l3.l_commitdate)
group by s_name order by waiting desc, s_name limit 100;

select code, count(*) as customers, sum(c_acctbal) as balance
from (
  select substring(c_phone, 1, 2) as code, c_acctbal from raw.customer
  where substring(c_phone, 1, 2) in ('13', '31', '23', '29', '30', '18', '17')
    and c_acctbal > (
      select avg(c_acctbal) from raw.customer
      where c_acctbal > 0 and substring(c_phone, 1, 2) in ('13', '31', '23', '29', '30', '18', '17'))
    and not exists (select * from raw.orders where o_custkey = c_custkey)) as idle
group by code order by code;
