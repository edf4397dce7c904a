-- key: product_id
select
  sku as product_id,
  name as product_name,
  cast(cents * 0.01 as decimal(16, 2)) as price,
  coalesce(category = 'bread', false) as is_bread,
  coalesce(category = 'drink', false) as is_drink
from raw.products
