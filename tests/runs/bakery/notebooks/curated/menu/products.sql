-- key: product_id
select * from staging.products
