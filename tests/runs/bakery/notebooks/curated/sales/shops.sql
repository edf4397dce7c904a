-- kind: view
select * from staging.shops
