-- key: ingredient_id
-- references: product_id -> curated.products.product_id
select * from staging.ingredients
