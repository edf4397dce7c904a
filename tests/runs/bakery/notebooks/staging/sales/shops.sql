-- key: shop_id
select
  id as shop_id,
  town,
  tax_percent,
  cast(opened_at as date) as opened_on
from raw.shops
