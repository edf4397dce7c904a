-- key: product_id, ingredient
select
  sku as product_id,
  name as ingredient,
  md5(sku || '-' || name) as ingredient_id,
  cast(cents * 0.01 as decimal(16, 2)) as cost,
  perishable
from raw.ingredients
